"""The manual as HTML beside a page, so that the page's links hold wherever its folder goes."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token

from cplvid.core.files import bundled, copy_whole
from cplvid.reports.export.rendering import render

MANUAL = "cplvid-docs"
MARKDOWN = MarkdownIt("commonmark").enable("table")


def write_manual(home: Path) -> None:
    pages = sorted(bundled("docs").glob("*.md"))
    titles = {page.with_suffix(".html").name: converted(page)[0] for page in pages}
    for page in pages:
        title, body, images = converted(page)
        render("manual.html", home / MANUAL / f"{page.stem}.html", title=title, body=body, titles=titles)
        for image in images:
            copy_whole(page.with_name(image), home / MANUAL / image)


@cache
def converted(page: Path) -> tuple[str, str, list[str]]:
    """Return a page's title, its HTML and the names of its pictures."""
    tokens = MARKDOWN.parse(page.read_text(encoding="utf-8"))
    for place, token in enumerate(tokens):
        if token.type == "heading_open":
            token.attrSet("id", anchor(tokens[place + 1].content))
        token.children = token.children and list(relinked(token.children))
    images = [
        str(one.attrs["src"]) for token in tokens for one in token.children or () if one.type == "image"
    ]
    return tokens[1].content, MARKDOWN.renderer.render(tokens, MARKDOWN.options, {}), images


def anchor(heading: str) -> str:
    """As GitHub names it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def relinked(inline: list[Token]) -> Iterator[Token]:
    """The rest of the repository is not copied, so its links and pictures keep only their words."""
    leaves = False
    for token in inline:
        if token.type == "link_open":
            link = urlsplit(str(token.attrs["href"]))
            leaves = link.path.startswith("../")
            if not link.scheme:
                token.attrSet("href", link._replace(path=re.sub(r"\.md$", ".html", link.path)).geturl())
        if token.type == "image" and str(token.attrs["src"]).startswith("../"):
            yield from token.children or ()
        elif not (leaves and token.type in ("link_open", "link_close")):
            yield token

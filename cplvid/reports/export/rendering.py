"""Filling the templates of the pages."""

from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cplvid.core.files import atomic

TEMPLATES = Environment(
    loader=PackageLoader("cplvid.reports.export"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["number"] = lambda value, style: "" if pd.isna(value) else format(value, style)


def render(template: str, path: Path, command: str = "manual", **values: object) -> None:
    page = TEMPLATES.get_template(template).render(command=command, **values)
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")


def foreign_page(path: Path, command: str) -> str | None:
    """Say why `command` must leave this file alone, if it is there and not that command's own page."""
    if path.exists() and f'content="cplvid {command}"'.encode() not in path.read_bytes():
        return f"{path} was not written by `cplvid {command}`, and stays as it is."
    return None

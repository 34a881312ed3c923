"""docs/reference.md is what scripts/reference.py writes, and it leaves nothing out."""

import re
import runpy

import pytest
from builders import DOCS
from typer.main import get_command

from cplvid import api
from cplvid.cli import build_app
from cplvid.config.recipes import with_lineup
from cplvid.config.supervised import SupervisedSettings
from cplvid.config.validation import dotted_keys

PAGE = (DOCS / "reference.md").read_text(encoding="utf-8")


def under(heading):
    """Return the text up to the next heading of that level or a higher one."""
    level = heading.count("#")
    return re.split(rf"\n#{{1,{level}}} ", PAGE.split(f"\n{heading}\n")[1])[0]


def keys_in(text):
    """A key with no section belongs to each that its heading names."""
    keys, sections = set(), [""]
    for heading, key in re.findall(r"^### (.+)|^\|`([\w.]+)`\|", text, re.MULTILINE):
        if heading:
            sections = [f"{name}." for name in heading.split(", ")]
        else:
            keys |= {key} if "." in key else {section + key for section in sections}
    return keys


def test_the_page_is_the_generated_one():
    generated = runpy.run_path(str(DOCS.parent / "scripts" / "reference.py"))["reference"]()
    assert generated == PAGE, "Run `make docs`."


@pytest.mark.parametrize(
    ("kind", "schema"),
    [("Forecasting", api.Settings), ("Control", api.ControlSettings), ("Posterior", SupervisedSettings)],
)
def test_it_has_every_key_and_no_other(kind, schema):
    keys = {"extends", *dotted_keys(with_lineup(schema))}
    sections = {key.split(".")[0] for key in keys if "." in key}
    assert keys_in(under("## Keys of every recipe")) | keys_in(under(f"## {kind} keys")) == keys - sections


def test_each_command_has_the_arguments_that_typer_parses():
    for name, command in get_command(build_app()).commands.items():
        listed = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`(.+?)`", under(f"### cplvid {name}")))))
        for parameter in command.params:
            spellings = [one for one in (*parameter.opts, *parameter.secondary_opts) if one.startswith("--")]
            assert set(spellings or [parameter.name.upper()]) <= listed, name


def test_it_has_every_name_of_the_api_and_no_other():
    assert sorted(re.findall(r"^- \*\*`(\w+)", under("## Python API"), re.MULTILINE)) == sorted(api.__all__)

"""Write docs/reference.md from the commands' help, the comments on the settings, and the API's docstrings."""

import ast
import inspect
import json
import re
import textwrap
import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import EnumType
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from typer.models import ArgumentInfo

from cplvid import api
from cplvid.cli import build_app
from cplvid.config.keys import dotted, stack
from cplvid.config.recipe_files import budget_keys
from cplvid.config.recipes import Lineup, with_lineup
from cplvid.config.settings import CommonSettings
from cplvid.config.supervised import SupervisedSettings

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
PLACEHOLDERS = {int: "N", float: "X", Path: "PATH"}
KEY_COLUMNS = ["Key", "Default", "`fast`", "Meaning"]
COMMON_KEYS = [*Lineup.model_fields, *CommonSettings.model_fields]

# Under each heading, the names of the API with the members that users need.
API = {
    "Experiments": {
        "run": "",
        "prepare_arrays": "",
        "check": "",
        "load": "",
        "Runs": "scores matrices matrix",
        "UserError": "",
    },
    "Trained models": {
        "TrainedModel": "forecast rollout from_pretrained save_pretrained push_to_hub",
        "Forecast": "frames context context_numbers task fps uncertainty save",
        "plan": "",
        "Plan": "actions frames cost task",
        "WorldModelEnv": "reset",
        "OnlineLearner": "observe end_episode forecast plan model save_pretrained save close "
        "task tasks frames steps state_bytes",
    },
    "Data and scores": {
        "stream": "",
        "Stream": "left_out",
        "TrainingTask": "",
        "ScoredTask": "batches",
        "sample_clips": "",
        "Clips": "frames actions task noise split",
        "Context": "frames actions states views",
        "ClipShape": "action_size masked value_range scored_grid",
        "Noise": "fresh fork uniform normal",
        "psnr": "",
        "ssim": "",
        "to_uint8": "",
    },
    "Networks": {"Frozen": "", "plain_twin": ""},
}
# Those that docs/extending.md explains, by its anchors.
EXTENDED = {
    "a-model": "Forecaster FixedWindow LatentForecaster Rollout Settings",
    "a-strategy": "Strategy",
    "a-metric": "Metric SetMetric EnsembleMetric",
    "a-frozen-backbone": "Backbone",
    "an-agent": "Agent AgentStrategy Network Schedule Sequences EpisodeBuffer ControlSettings",
    "a-simulator": "Simulator LabSimulator",
}

OPENING = """# Reference

`make docs` generates this page from the code. It has the [commands](#commands), the keys of
[forecasting](#forecasting-keys), [control](#control-keys) and [posterior](#posterior-keys) recipes,
and the [Python API](#python-api)."""
COMMANDS = """## Commands

`cplvid --version` prints the version. Each command also starts as `python -m cplvid.COMMAND`."""
RECIPES = """## Keys of every recipe

A dotted key, as `--set` takes it, is `section: {key: value}` in a [recipe](running.md#recipes).
The defaults hold at the [budget](running.md#budgets) `paper`. The column `fast` has that budget's value
where it differs, and a recipe or its tuned values may change either."""
KINDS: dict[type[CommonSettings], str] = {
    api.Settings: "## Forecasting keys\n\nKeys that several sections share stand once, under their names.",
    api.ControlSettings: "## Control keys\n\nThese are for `kind: control`.",
    SupervisedSettings: "## Posterior keys\n\nThese are for `kind: posterior`. Each bundled recipe holds its "
    "own values: those of `fast` at the top, and the published ones under `budgets.paper`.",
}
PYTHON = """## Python API

Import these from `cplvid.api`. Everything else is internal, except
[`cplvid.posterior`](methods.md#posterior-meta-replay) and
[`cplvid.control.envs.suites.make_env`](control.md#environments).
[Using a world model](world-models.md) has examples."""


def reference() -> str:
    blocks = [OPENING, COMMANDS, *commands(), RECIPES, common_keys()]
    explained: dict[tuple[type, str], str] = {}
    for schema, opening in KINDS.items():
        blocks += [opening, *keys(schema, explained)]
    return "\n\n".join(filter(None, [*blocks, PYTHON, *python_api()])) + "\n"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Leave out a column that is empty."""
    filled = [column for column in range(len(header)) if any(row[column] for row in rows)]
    lines = [header, ["-"] * len(header), *rows] if rows else []
    return "\n".join("|" + "".join(line[at].replace("|", r"\|") + "|" for at in filled) for line in lines)


def listed(names: Iterable[object], last: str = "and") -> str:
    *others, final = (f"`{name}`" for name in names)
    return f"{', '.join(others)} {last} {final}" if others else final


def commands() -> Iterator[str]:
    """Read the signatures, since the objects that typer makes of them differ between its versions."""
    seen = set()
    for command in build_app().registered_commands:
        function: Any = command.callback
        name = command.name or function.__name__
        rows, repeated, usage = [], [], ["cplvid", name]
        for one in inspect.signature(function).parameters.values():
            label, meaning = row = parameter_row(one)
            if one.default is one.empty:
                usage.append(label)
            elif not label.startswith("--"):
                usage.append(f"[{label}]")
            if label.startswith("--") and row in seen:
                repeated.append(label.partition("=")[0])
            else:
                rows.append([f"`{label}`", meaning])
            seen.add(row)
        yield from (f"### cplvid {name}", f"    {' '.join(usage)}", docstring(function))
        yield table(["Argument", "Meaning"], rows)
        yield f"It takes {listed(repeated)} as above." if repeated else ""


def parameter_row(parameter: inspect.Parameter) -> tuple[str, str]:
    hint, info = get_args(parameter.annotation)
    kind = get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint
    many, name = get_origin(kind) is list, parameter.name.replace("_", "-")
    stated = info.default if isinstance(info.default, str) else ""  # in `Annotated`, the option's name
    if isinstance(info, ArgumentInfo):
        label = name.upper() + "..." * many
    elif kind is bool:
        label = stated or f"--{name}/--no-{name}"
    else:
        label = f"{stated or f'--{name}'}={info.metavar or PLACEHOLDERS.get(kind, 'TEXT')}"
    has_default = parameter.default not in (parameter.empty, None, "") and parameter.default is not False
    notes = [
        f"{listed(kind, 'or')}." if isinstance(kind, EnumType) else "",
        info.help,
        "It can be repeated." if many and label.startswith("--") else "",
        f"By default, {shown(parameter.default)}." if has_default else "",
    ]
    return label, " ".join(filter(None, notes))


def shown(value: object) -> str:
    """As a recipe would have it, with a float rounded to three digits."""
    if isinstance(value, float):
        return f"{float(f'{value:.3g}'):g}"
    if isinstance(value, Path):
        return value.as_posix()
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def common_keys() -> str:
    rows = [key_row(name, name, {"": with_lineup(CommonSettings)}, {}) for name in COMMON_KEYS]
    rows.append(["`extends`", "", "", "a bundled recipe whose keys it inherits, with those under `budgets`"])
    return table(KEY_COLUMNS, rows)


def keys(schema: type[CommonSettings], explained: dict[tuple[type, str], str]) -> Iterator[str]:
    """Sections that inherit a key from one class share its row. `explained` has where earlier kinds' are."""
    fields = {name: one for name, one in schema.model_fields.items() if name not in COMMON_KEYS}
    sections = {name: type(one.default) for name, one in fields.items() if isinstance(one.default, BaseModel)}
    sharing, groups = defaultdict(list), defaultdict(list)
    for section, model in sections.items():
        for name in model.model_fields:
            declarer = next(base for base in reversed(model.__mro__) if name in members(base))
            sharing[declarer, name].append(section)
    for declared, group in sharing.items():
        groups[tuple(group)].append(declared)

    fast = dotted(stack(budget_keys("fast", schema)))
    yield table(KEY_COLUMNS, [key_row(one, one, {"": schema}, fast) for one in fields if one not in sections])
    for group, declared in groups.items():
        models, prefix = {one: sections[one] for one in group}, f"{group[0]}." if len(group) == 1 else ""
        rows = [key_row(prefix + name, name, models, fast) for _, name in declared]
        yield f"### {', '.join(group)}"
        if all(one in explained for one in declared):
            yield f"These mean the same as in {explained[declared[0]]}."
            rows = [[*row[:-1], ""] for row in rows]
        elif prefix:
            yield comment(schema, group[0]) or members(models[group[0]]).get("key", "")
        yield table(KEY_COLUMNS, rows)
        explained.update(dict.fromkeys(declared, f"{schema.kind_name()}'s {listed(group)}"))


def key_row(label: str, name: str, models: dict[str, type[BaseModel]], fast: dict[str, Any]) -> list[str]:
    """`models` has the class of each section with this key. At a recipe's top, the section is ""."""
    usual, quick = {}, {}
    for section, model in models.items():
        field, key = model.model_fields[name], f"{section}.{name}".lstrip(".")
        usual[section] = "required" if field.is_required() else shown(field.default)
        if fast.get(key, field.default) != field.default:
            quick[section] = shown(fast[key])
    options, meaning = choices(field.annotation), comment(model, name)
    if meaning.endswith("."):  # a comment above its field is a sentence, unlike one beside it
        meaning = re.sub(r"^[A-Z](?=[a-z]*\b)", lambda capital: capital[0].lower(), meaning[:-1])
    unnamed = len(options) > 1 and not all(f"`{one}`" in meaning for one in options)
    notes = filter(None, ["/".join(f"`{one}`" for one in options) if unnamed else "", meaning])
    return [f"`{label}`", by_section(usual, len(models)), by_section(quick, len(models)), "; ".join(notes)]


def choices(annotation: Any) -> list[object]:
    if get_origin(annotation) is Literal:
        return [*get_args(annotation)]
    inner = [choice for one in get_args(annotation) for choice in choices(one)]
    return ["true", "false", *inner] if inner and bool in get_args(annotation) else inner


def by_section(values: dict[str, str], count: int) -> str:
    sections = defaultdict(list)
    for section, value in values.items():
        sections[value].append(section)
    if len(sections) == 1 and len(values) == count:
        return next(iter(sections))
    return "; ".join(f"{value} ({', '.join(names)})" for value, names in sections.items())


@cache
def source_of(path: str) -> tuple[ast.Module, dict[int, tokenize.TokenInfo]]:
    """Return a file's tree, and its comments by line."""
    with Path(path).open("rb") as file:
        notes = {
            one.start[0]: one for one in tokenize.tokenize(file.readline) if one.type == tokenize.COMMENT
        }
    return ast.parse(Path(path).read_bytes()), notes


def definition(owner: type) -> ast.ClassDef | None:
    """A library's class has none, and neither has one that `create_model` made."""
    body = source_of(inspect.getfile(owner))[0].body if owner.__module__.startswith("cplvid.") else []
    return next((one for one in body if isinstance(one, ast.ClassDef) and one.name == owner.__name__), None)


@cache
def members(owner: type) -> dict[str, str]:
    """Return the attributes in a class's own body, each with the comment beside it or just above it."""
    found = {}
    for node in getattr(definition(owner), "body", []):
        if isinstance(node, ast.AnnAssign | ast.Assign):
            notes, first = source_of(inspect.getfile(owner))[1], node.lineno
            while first - 1 in notes and notes[first - 1].line.lstrip().startswith("#"):
                first -= 1
            lines = [notes[line].string for line in range(first, (node.end_lineno or 0) + 1) if line in notes]
            name = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
            found[name] = " ".join(line.removeprefix("# ") for line in lines)
    return found


def comment(owner: type, name: str) -> str:
    """An attribute with none has that of the one that it overrides."""
    return next(filter(None, (members(base).get(name) for base in owner.__mro__)), "")


def docstring(thing: Any) -> str:
    """Python makes one up for a dataclass. In place of that or none, a file's only class has the file's."""
    text = thing.__doc__ or ""
    if inspect.isclass(thing) and (not text or text.startswith(f"{thing.__name__}(")):
        tree = source_of(inspect.getfile(thing))[0]
        alone = sum(isinstance(one, ast.ClassDef) for one in tree.body) == 1
        text = (ast.get_docstring(tree) or "") if alone else ""
    return inspect.cleandoc(text)


def signature(function: Any) -> str:
    """Without the types, whose text differs between versions of Python and of the libraries."""
    given = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in given])).replace("'", '"')


def entry(label: str, text: str, indent: str = "") -> str:
    """Return a list's item, with the text's paragraphs."""
    paragraphs, margin = f"{label}{': ' * bool(text)}{text}".split("\n\n"), f"{indent}  "
    wrapper = textwrap.TextWrapper(150, margin, margin, break_on_hyphens=False)
    return f"{indent}- " + "\n\n".join(map(wrapper.fill, paragraphs)).lstrip()


def api_entries(name: str, wanted: str) -> Iterator[str]:
    thing = getattr(api, name)
    if not inspect.isclass(thing):
        yield entry(f"**`{name}{signature(thing)}`**", docstring(thing))
    elif name in ("TrainedModel", "WorldModelEnv", "OnlineLearner", "Frozen"):  # which users construct
        yield entry(
            f"**`{name}{signature(thing.__init__)}`**",
            f"{docstring(thing)}\n\n{docstring(thing.__init__)}".strip(),
        )
    else:
        yield entry(f"**`{name}`**", docstring(thing))
    for member in wanted.split():
        if any(member in members(base) for base in thing.__mro__):
            yield entry(f"`{member}`", comment(thing, member), "  ")
        else:
            found = getattr(thing, member)
            yield entry(f"`{member}{signature(found) if callable(found) else ''}`", docstring(found), "  ")


def python_api() -> Iterator[str]:
    for heading, names in API.items():
        yield f"### {heading}"
        yield "\n".join(line for name, wanted in names.items() for line in api_entries(name, wanted))
    yield "### Classes to extend"
    for anchor, names in EXTENDED.items():
        yield f"For [{anchor.replace('-', ' ')}](extending.md#{anchor}):"
        lines = {name: docstring(getattr(api, name)).partition("\n\n")[0] for name in names.split()}
        yield "\n".join(entry(f"**`{name}`**", line) for name, line in lines.items())


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")

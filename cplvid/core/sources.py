"""The hash of a user's class or function.

It covers only a part of the file, so that editing a strategy does not unrank the runs of an environment or a
metric beside it. Stored runs hold it, also in an environment's fingerprint, so its value must not change.
Line ends and the comments between that file's statements do not count.
"""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import decode_source, resolve_name
from pathlib import Path

from cplvid.core.notebooks import texts_of
from cplvid.core.plugins import load_callable

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom


def digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def text_of(path: Path) -> str:
    """As Python reads it, so that a checkout with other line ends has the same code."""
    return decode_source(path.read_bytes())


def plugin_hash(name: str) -> str:
    """Hash a `module:Class` or a function: its part of its file, and the user's modules that it imports."""
    loaded = load_callable(name)
    if path := file_of(name):
        return hash_as_loaded(name, path, loaded)
    # Not cached, since another cell may change what the class reads.
    return digest(texts_of(loaded, loaded.__module__, set()))


def file_of(name: str) -> Path | None:
    """Return the file of a plug-in that has been loaded. A notebook has none."""
    path = Path(getattr(sys.modules[name.partition(":")[0]], "__file__", None) or "")
    return path if path.suffix == ".py" and path.is_file() else None


@cache
def hash_as_loaded(name: str, path: Path, loaded: object) -> str:
    """Cached by class, since a file that is edited while Python runs changes nothing until it is reloaded."""
    module_name, _, class_name = name.partition(":")
    module = sys.modules[module_name]
    text, script = text_of(path), module_name == "__main__"
    own = needed_by(class_name, ast.parse(text).body, script)
    lines = text.split("\n")
    texts = ["\n".join(lines[first_line(one) - 1 : one.end_lineno]) for one in own]
    # An installed plug-in's own package counts, and the libraries beside it do not.
    home = path.parents[module_name.count(".") + (path.name == "__init__.py")]
    roots = [
        (home, module_name.partition(".")[0]),
        *((Path(one), "") for one in sys.path if is_users(Path(one))),
    ]
    found, waiting = {path.resolve(): ""}, list(imported_by(own, module.__package__ or ""))
    while waiting:
        for file, package in files_of(waiting.pop(), roots):
            if file not in found:
                found[file] = text_of(file)
                waiting += imported_by([ast.parse(found[file])], package)
    return digest([*texts, *sorted(found.values())])


def first_line(statement: ast.stmt) -> int:
    return min(one.lineno for one in (statement, *getattr(statement, "decorator_list", ())))


def needed_by(name: str, statements: list[ast.stmt], script: bool) -> list[ast.stmt]:
    """Leave out a file's other classes, and a script's own work, such as its choice of seeds."""

    def counts_anyway(one: ast.stmt) -> bool:
        guard = isinstance(one, ast.If) and "__name__" in names_in(one.test)
        idle = isinstance(one, Import) or (isinstance(one, Definition) and not one.decorator_list)
        return not (script or guard or idle)

    names, needed = {name, "*"}, list[ast.stmt]()
    while needed != (more := [one for one in statements if counts_anyway(one) or names & set(bound_by(one))]):
        needed = more
        names = names.union(*map(names_in, needed))
    return needed


def names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def bound_by(node: ast.AST) -> Iterator[str]:
    """Yield the module's names that a statement sets, or sets a part of."""
    if isinstance(node, Definition):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(getattr(node, "ctx", None), ast.Store):
        yield from names_in(node)
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from bound_by(child)


def imported_by(trees: Iterable[ast.AST], package: str) -> Iterator[str]:
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def is_users(folder: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(folder.parts)
    return not (installed or folder.is_relative_to(sysconfig.get_path("stdlib")))


def files_of(module: str, roots: list[tuple[Path, str]]) -> Iterator[tuple[Path, str]]:
    """Yield the files that importing `module` runs, each with its package. A root may allow one package."""
    parts = module.split(".")
    for root in (root for root, only in roots if only in ("", parts[0]) and parts[0] != "cplvid"):
        for depth in range(1, len(parts) + 1):
            stem = root.joinpath(*parts[:depth])
            for file, package in ((stem.with_suffix(".py"), depth - 1), (stem / "__init__.py", depth)):
                if file.is_file():
                    yield file.resolve(), ".".join(parts[:package])

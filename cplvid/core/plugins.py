"""Finding a user's own class from its `module:Class` name."""

import importlib
import sys
from pathlib import Path

from cplvid.core.errors import UserError


def look_in(folder: Path) -> None:
    """Let `load_class` find modules in this folder, after the installed ones."""
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))


def load_class(name: str) -> type:
    module_name, _, class_name = name.partition(":")
    parts = [*module_name.split("."), class_name]
    if not all(part.isidentifier() for part in parts) or module_name.endswith(".py"):
        raise UserError(f"'{name}' is not module:Class. For class Net in the file mine.py, write mine:Net.")
    look_in(Path())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the user's module lacks an import of its own, and the traceback says which
        raise UserError(
            f"There is no module {module_name}. Put its file beside the recipe, in the current folder "
            "or on PYTHONPATH."
        ) from error
    if not isinstance(found := getattr(module, class_name, None), type):
        raise UserError(f"{getattr(module, '__file__', module_name)} has no class {class_name}.")
    return found

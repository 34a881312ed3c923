"""Finding the data that a user's method can reach outside its `state_dict`."""

import gc
import io
import logging
import math
import re
import sys
import threading
import zlib
from array import array
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import _lru_cache_wrapper
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from cplvid.core.notebooks import names_in
from cplvid.core.plugins import NOT_THE_USERS
from cplvid.data.shards import StoredArray
from cplvid.data.streams import TrainingTask

SAMPLE = 2**16  # values by which an array is recognised
# Loggers and threads lead to the whole process, and a memoised function only returns what it could compute.
OPAQUE = str | None | logging.Logger | threading.Thread | FrameType | CodeType | _lru_cache_wrapper
MEMBERS = ("_modules", "_parameters", "_buffers")


@dataclass
class Holdings:
    arrays: dict[str, Tensor] = field(default_factory=dict)  # a sample of each, by its path
    numbers: Counter[str] = field(default_factory=Counter)  # how many single values lie at each place


def place_of(path: str) -> str:
    """Keep a path's last line, less its positions and sizes, which differ between runs."""
    return re.sub(r"(?<![A-Za-z_\d])\d+", "*", path.rpartition("\n")[2])


class Search:
    """What the instance holds, and what its classes and their modules' globals hold for all instances.

    A path starts a new line at each submodule, with the name of its class.
    """

    def __init__(self, state: nn.Module, method: str) -> None:
        self.packages = {re.split("[.:]", part)[0] for part in method.split("+") if ":" in part} - {"cplvid"}
        self.saved = {address(one): one.nbytes for one in state.state_dict().values() if is_dense(one)}
        self.submodules = set(map(id, state.modules())) - {id(state)}
        self.found_shared: list[tuple[str, object]] = []
        self.own = self.walk([("self", state)], set())
        self.shared = self.walk(self.found_shared, {id(state), *self.submodules})

    def walk(self, waiting: list[tuple[str, object]], seen: set[int]) -> Holdings:
        found = Holdings()
        for path, value in waiting:  # which grows, so the shortest path names a value
            if count := numbers_in(value):
                found.numbers[place_of(path)] += count
            elif id(value) not in seen and not isinstance(value, OPAQUE):
                seen.add(id(value))
                if (sample := sample_of(value)) is None:
                    waiting += self.parts(path, value)
                elif not (is_dense(value) and value.nbytes <= self.saved.get(address(value), -1)):
                    found.arrays[path] = sample
        return found

    def is_users(self, module: str | None) -> bool:
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        installed = not file or file.startswith(NOT_THE_USERS)
        return not installed or (module or "").partition(".")[0] in self.packages

    def parts(self, path: str, value: Any) -> list[tuple[str, object]]:
        self.found_shared.append(("", type(value)))
        if isinstance(value, type):
            owners = [one for one in value.__mro__ if self.is_users(one.__module__)]
            self.found_shared += [pair for one in owners for pair in named(one.__qualname__, vars(one))]
            return []
        if isinstance(value, ModuleType):
            self.found_shared += named(value.__name__, vars(value)) if self.is_users(value.__name__) else []
            return []
        if isinstance(value, FunctionType):
            return self.function_parts(path, value) if self.is_users(value.__module__) else []
        if isinstance(value, nn.Module):
            path += f"\n{type(value).__name__}" if id(value) in self.submodules else ""
            members = {name: one for kind in MEMBERS for name, one in vars(value)[kind].items()}
            return named(
                path, members | {name: one for name, one in vars(value).items() if name not in MEMBERS}
            )
        if isinstance(value, dict):
            items = dict.items(value)  # a subclass may note what is read
            keys = [(f"{path}<key>", key) for key, _ in items]
            return [*keys, *((f"{path}[{label(key)}]", one) for key, one in items)]
        if isinstance(value, list | tuple | deque | np.ndarray):
            return [(f"{path}[{number}]", one) for number, one in enumerate(value)]
        # The rest of what it refers to covers slots, sets, bound methods, partial functions and iterators.
        attributes = getattr(value, "__dict__", {})
        others = [(f"{path}<{k}>", one) for k, one in enumerate(gc.get_referents(value))]
        return [*named(path, attributes), *(pair for pair in others if not is_namespace(pair[1], attributes))]

    def function_parts(self, path: str, function: FunctionType) -> list[tuple[str, object]]:
        used = {name: function.__globals__.get(name) for name in names_in(function.__code__)}
        self.found_shared += named(function.__module__, used)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        defaults = {"defaults": (function.__defaults__, function.__kwdefaults__)}
        return named(path, vars(function) | cells | defaults)


def named(path: str, members: Any) -> list[tuple[str, object]]:
    return [(f"{path}.{name}", one) for name, one in members.items() if name != "__builtins__"]


def label(key: object) -> str:
    """Paths must be alike in two copies of a method, which an object's address is not."""
    return re.sub(r" at 0x\w+", "", repr(key))


def is_namespace(value: object, attributes: object) -> bool:
    return value is attributes or (isinstance(value, dict) and "__builtins__" in value)


def is_dense(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.layout == torch.strided


def address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def numbers_in(value: object) -> int:
    if isinstance(value, bytes | bytearray | memoryview | array):
        return len(value)
    if isinstance(value, io.BytesIO):
        return 0 if value.closed else len(value.getvalue())
    if isinstance(value, Tensor | np.ndarray):
        return math.prod(value.shape) == 1
    if isinstance(value, list) and all(type(one) in (int, float) for one in value):
        return len(value)
    return isinstance(value, int | float | complex | np.generic)


def sample_of(value: Any) -> Tensor | None:
    """Return evenly spaced values of an array, or None for anything else."""
    if isinstance(value, TrainingTask | StoredArray):
        return torch.tensor([id(value)])
    if isinstance(value, Tensor):
        if value.is_meta:
            return torch.empty(0)
        flat = (value if is_dense(value) else value.to_sparse_coo().coalesce().values()).detach().flatten()
        sample = flat[:: len(flat) // SAMPLE | 1].to("cpu", copy=True)
        return sample.dequantize() if sample.is_quantized else sample
    if not hasattr(type(value), "__array_interface__") or (values := np.asarray(value)).dtype.hasobject:
        return None
    values = values.flat[:: values.size // SAMPLE | 1]
    return torch.tensor(values.astype(float) if values.dtype.kind == "f" else [zlib.crc32(values.tobytes())])

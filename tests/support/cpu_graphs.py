"""CUDA graphs, played by the CPU."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

READS = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu}
DRAWS = {torch.rand, torch.randn, torch.randint, torch.randperm}
STATISTICS = {"running_mean", "running_var"}  # BatchNorm's schema does not say that it writes them


class OnlyTheDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert function not in READS, "a graph cannot read a value"
        assert function is not torch.tensor, "a graph cannot copy from the host"
        assert function not in DRAWS or "device" in kwargs, "a graph would repeat the host's draw"
        return function(*args, **kwargs)


class GraphOnTheCpu(TorchDispatchMode):
    """Like a CUDA graph, it repeats operations on the same memory, and none of the Python around them."""

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, arguments = kwargs or {}, operation._schema.arguments
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a graph cannot read a value"
        given = dict(zip((one.name for one in arguments), args, strict=False)) | kwargs
        for one in arguments:
            if one.name in STATISTICS or (one.alias_info and one.alias_info.is_write):
                written = [leaf.data for leaf in tree_leaves(given.get(one.name)) if leaf is not None]
                self.overwritten += [(tensor, tensor.clone()) for tensor in written]
        result = operation(*args, **kwargs)
        if operation.namespace != "profiler":
            self.operations.append((operation, args, kwargs, result))
        return result

    def undo(self):
        """A capture runs no kernel."""
        while self.overwritten:
            tensor, before = self.overwritten.pop()
            tensor.copy_(before)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, args, kwargs, result in self.operations:
            for recorded, fresh in zip(
                tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True
            ):
                if isinstance(fresh, torch.Tensor) and fresh.data_ptr() != recorded.data_ptr():
                    recorded.data.copy_(fresh)


@pytest.fixture
def graphs(monkeypatch):
    """Let the CPU capture graphs. Return the list of them."""
    recorded = []

    @contextmanager
    def capture(graph, pool=None):
        recorded.append(graph)
        try:
            with torch.random.fork_rng([]), OnlyTheDevice(), graph:
                yield
        finally:
            graph.undo()

    stand_ins = {"CUDAGraph": GraphOnTheCpu, "graph": capture, "stream": nullcontext}
    for name, stand_in in (
        dict.fromkeys(["Stream", "current_stream", "graph_pool_handle"], Mock) | stand_ins
    ).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return recorded

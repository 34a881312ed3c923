"""Apple's GPU, played by the CPU, so that a machine without one can find what would fail there.

The memory of a tensor that is sent to `mps` is marked, and so is all that is computed from it. An operator on
marked memory is a fault if torch lists no MPS kernel for it, if it meets float64, or if it mixes devices. The
numbers are still the CPU's, so this says nothing about the results or the speed of the real kernels.
"""

import traceback
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from weakref import WeakSet

import torch
import torchgen
import yaml
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

MPS = torch.device("mps")
STAND_IN = torch.device("cpu", 1)  # torch accepts it, and a copy to it is a real copy
COMPOSED = {
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
}
TRANSFERS = {"copy_", "_to_copy"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # the indices may be on the CPU


@cache
def native_functions():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    return {entry["func"].partition("(")[0]: entry for entry in entries}


@cache
def has_kernel(name):
    """Say whether torch's list gives this operator a kernel for MPS, or one for every device."""
    entry = native_functions()[name]
    if "structured_delegate" in entry and has_kernel(entry["structured_delegate"]):
        return True
    if "dispatch" not in entry and "structured_delegate" not in entry and "ufunc_inner_loop" not in entry:
        return True
    keys = {key.strip() for group in entry.get("dispatch", ()) for key in group.split(",")}
    if "MPS" in keys or not keys & COMPOSED:
        return "MPS" in keys
    # One that is written for every device mostly hands its work to its in-place or its `out` form.
    base = name.partition(".")[0]
    forms = [
        one for one in (f"{base}.out", f"{name}_out", f"{base}_") if one != name and one in native_functions()
    ]
    return name.endswith(("out", "_")) or all(map(has_kernel, forms))


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def memory_of(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


class Kernels(TorchDispatchMode):
    """Sees each operator, in the backward pass and under vmap too."""

    def __init__(self):
        super().__init__()
        self.marked, self.used, self.faults = WeakSet(), set(), set()
        self.in_a_call_there = False  # torch makes such a call's own temporary tensors on the device

    def holds(self, tensor):
        return memory_of(tensor) in self.marked

    def mark(self, result):
        for tensor in tensors_in([result]):
            self.marked.add(memory_of(tensor))
            if tensor.dtype in (torch.float64, torch.complex128):
                self.fault("MPS has no float64")
        return result

    def fault(self, what):
        ours = [frame for frame in traceback.extract_stack() if "cplvid" in Path(frame.filename).parts[-5:]]
        self.faults.add(f"{what}, at {ours[-1].filename}:{ours[-1].lineno}" if ours else what)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace != "aten":
            return func(*args, **kwargs)
        if func.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):  # as under inference_mode
            with self:
                return func._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        inputs, name = list(tensors_in([*args, *kwargs.values()])), func.__name__.removesuffix(".default")
        there, sent_to = [self.holds(one) for one in inputs], kwargs.get("device")
        result, base = func(*args, **kwargs), name.partition(".")[0]
        if not (any(there) or sent_to == STAND_IN or (self.in_a_call_there and not inputs)):
            return result
        self.used.add(name)
        if not has_kernel(name):
            self.fault(f"{name} has no MPS kernel")
        if base in TRANSFERS and any(one.dtype == torch.float64 for one in tensors_in([inputs[0], result])):
            if there[0]:
                self.fault("MPS has no float64")
        elif base in INDEXING and not there[0]:
            self.fault(f"{name} takes indices on MPS for a tensor on the CPU")
        if base == "copy_":
            return result
        if base not in INDEXING and len({on for on, one in zip(there, inputs, strict=True) if one.dim()}) > 1:
            self.fault(f"{name} mixes MPS and the CPU")
        return self.mark(result)


class Placement(TorchFunctionMode):
    """Makes a marked tensor say that it is on MPS, and carries out the moves between the devices."""

    def __init__(self, kernels):
        super().__init__()
        self.kernels = kernels

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__" and (asked := getattr(func.__self__, "__name__", "")) in (
            "device",
            "is_cpu",
            "is_mps",
        ):
            there = self.kernels.holds(args[0])
            return {"device": MPS if there else func(*args), "is_cpu": not there, "is_mps": there}[asked]
        if func is Tensor.cpu:
            return self.moved(args[0], False)
        if func is Tensor.to:
            if len(args) > 1 and isinstance(args[1], Tensor):
                return self.moved(args[0], self.kernels.holds(args[1]), args[1].dtype)
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **without(kwargs, "copy"))
            if device is not None:
                return self.moved(args[0], device.type == "mps", dtype, kwargs.get("copy", False))
        if name in ("numpy", "__array__") and self.kernels.holds(args[0]) and not kwargs.get("force"):
            self.kernels.fault("NumPy cannot read a tensor on MPS")
        if func is Tensor.new_tensor and "device" not in kwargs and self.kernels.holds(args[0]):
            kwargs = kwargs | {"device": MPS}  # no operator shows that it takes its tensor's device
        if name != "_parse_to" and str(kwargs.get("device")).startswith("mps"):
            return self.kernels.mark(func(*args, **kwargs | {"device": STAND_IN}))
        self.kernels.in_a_call_there = "device" not in kwargs and any(
            map(self.kernels.holds, tensors_in(args))
        )
        try:
            return func(*args, **kwargs)
        finally:
            self.kernels.in_a_call_there = False

    def moved(self, tensor, to_mps, dtype=None, copy=False):
        if self.kernels.holds(tensor) == to_mps:
            return tensor.to(dtype or tensor.dtype, copy=copy)
        if to_mps:
            return tensor.to(STAND_IN, dtype, copy=True)
        back = tensor.to(dtype or tensor.dtype, copy=True)
        self.kernels.marked.discard(memory_of(back))
        return back


def without(options, name):
    return {key: value for key, value in options.items() if key != name}


@contextmanager
def simulated_mps():
    """Yield the record: the operators `used` on the device, and the `faults`."""
    with Kernels() as kernels, Placement(kernels):
        yield kernels

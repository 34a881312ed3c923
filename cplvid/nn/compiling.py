"""`torch.compile` for the functions that a model marks, in training and after a trial.

No module is wrapped, so checkpoint keys, copies and `functional_call` are as they were. Outside
`Compiler.running`, which is all of scoring, a marked function runs as it is written.

torch caches what it has compiled in the temporary folder, so later runs start sooner. On a CPU, compiling
needs a C++ compiler and gains little, so only `speed.compile=true` asks for it there.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from cplvid.core import ranks
from cplvid.core.console import warn
from cplvid.core.noise import stable_seed
from cplvid.nn.graphs import captured
from cplvid.nn.trials import (
    COMPILE,
    GRAPHS,
    Batch,
    BatchSignature,
    Eager,
    StepResult,
    Trials,
    leaving_no_trace,
    signature_of,
)

Inputs = ParamSpec("Inputs")
Result = TypeVar("Result")

BACKEND: dict[str, Any] = {"options": {"fallback_random": True}}  # Inductor, with the eager step's dropout
# Other models, batches and task tables each make a variant of a function. DDP would split one at its buckets.
DYNAMO = {"cache_size_limit": 256, "accumulated_cache_size_limit": 256, "optimize_ddp": False}
AUTOGRAD = {"force_non_lazy_backward_lowering": True}  # so that a gradient fails to compile in `forward`
# On an H100, compiling the paper's time step took 40 s, and halved the time of training.
COMPILE_SECONDS, SAVING = 40.0, 0.5
LEAST_STEPS, TIMINGS = 100, 3
KEPT, NO_FASTER, TOO_SHORT = "kept", "it is no faster", "the run is too short to repay it"
UNMARKED = "the model marks nothing to compile"

COMPILER: ContextVar["Compiler | None"] = ContextVar("compiler", default=None)


def compilable(function: Callable[Inputs, Result], uniform: bool = False) -> Callable[Inputs, Result]:
    """Mark a function that has no graph break. It compiles again for each value of a Python number."""

    @wraps(function)
    def marked(*inputs: Inputs.args, **named: Inputs.kwargs) -> Result:
        if torch.compiler.is_compiling() or not (compiler := COMPILER.get()):
            return function(*inputs, **named)
        return compiler.call(function, made_uniform(inputs) if uniform else inputs, named)

    return marked


def time_step(function: Callable[Inputs, Result]) -> Callable[Inputs, Result]:
    """Mark a step of a recurrence, which is compiled once for all steps. Hand it any weights by keyword."""
    return compilable(function, uniform=True)


def made_uniform(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Zero states and true frames differ from what later steps get, and each difference would compile again.

    So every tensor becomes one of its own, in fp32, with maps channels last, that takes a gradient.
    """
    seen, learns = set[int](), torch.is_grad_enabled()

    def uniform(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
        like = torch.empty_like(
            tensor, dtype=torch.promote_types(tensor.dtype, torch.float32), memory_format=layout
        )
        if (tensor.dtype, tensor.stride()) != (like.dtype, like.stride()) or id(tensor) in seen:
            tensor = like.copy_(tensor)
        seen.add(id(tensor))
        return tensor.detach().requires_grad_() if learns and not tensor.requires_grad else tensor

    return tree_map_only(Tensor, uniform, inputs)


def patched(config: Any, options: dict[str, Any]) -> AbstractContextManager[None]:
    """These options are not public, and not every version of torch has each."""
    return config.patch({key: value for key, value in options.items() if hasattr(config, key)})


class Compiler:
    """After a failure it runs functions as they are, so that no process of DDP leaves the others waiting."""

    def __init__(self) -> None:
        self.compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        self.failure = ""

    @contextmanager
    def running(self) -> Iterator[None]:
        from torch._dynamo import config as dynamo  # slow to import
        from torch._functorch import config as autograd

        torch.compiler.assume_constant_result(stable_seed)
        token = COMPILER.set(self)
        try:
            with patched(dynamo, DYNAMO), patched(autograd, AUTOGRAD):
                yield
        finally:
            COMPILER.reset(token)

    def call(self, function: Callable[..., Result], inputs: tuple[Any, ...], named: dict[str, Any]) -> Result:
        if not self.failure:
            try:
                if function not in self.compiled:
                    self.compiled[function] = torch.compile(
                        function, fullgraph=True, dynamic=False, **BACKEND
                    )
                return self.compiled[function](*inputs, **named)
            except Exception as error:  # a missing Triton or C compiler comes in many classes
                self.failure = f"{type(error).__name__}: {error}".splitlines()[0]
        return function(*inputs, **named)


class TriedCompiled:
    """Calls `eager` with its marked functions compiled, if that agrees with it and saves time."""

    def __init__(self, eager: Eager, trials: Trials, steps: int | None, graphed: bool = False) -> None:
        """One compilation must repay itself within `steps`. With none, it need only agree."""
        self.strategy, self.eager, self.trials = eager.strategy, eager, trials
        self.steps, self.graphed, self.compiler = steps, graphed, Compiler()
        self.tried: set[BatchSignature] = set()

    @property
    def wanted(self) -> bool:
        chosen = self.steps is None or self.trials.choices.get(COMPILE.key, KEPT) == KEPT
        return chosen and self.trials.allow(COMPILE)

    def __call__(self, clips: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        if self.wanted and signature_of(clips) not in self.tried:
            self.tried.add(signature_of(clips))
            self.try_on(clips, progress)
        if not self.wanted or self.compiler.failure:
            return self.eager(clips, progress)
        losses = self.compiled(clips, progress)
        if self.compiler.failure:
            warn(
                f"This task goes on without compiling, which failed after its trial: {self.compiler.failure}"
            )
        return losses

    def compiled(self, clips: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        with self.compiler.running():
            return self.eager(clips, progress)

    def try_on(self, clips: Batch, progress: float | Tensor) -> None:
        """Only a run's first batch is timed. Its checkpoints keep the choice, as a timing may not repeat."""
        choices, steps = self.trials.choices, None if COMPILE.key in self.trials.choices else self.steps
        if steps is not None and steps < LEAST_STEPS:
            choices[COMPILE.key] = TOO_SHORT
            return
        StepResult.of(self.eager, clips, progress)  # a warm-up, in which bf16 has its own trial
        eager_seconds = compiled_seconds = 0.0
        if steps is not None:
            try:
                eager_seconds = self.seconds(self.eager, clips, progress)
            except RuntimeError:  # a graph that fails is for its own trial to report
                self.graphed = False
                eager_seconds = self.seconds(self.eager, clips, progress)
            if ranks.anyone(steps * eager_seconds * SAVING < COMPILE_SECONDS):
                choices[COMPILE.key] = TOO_SHORT
                return

        def error() -> float:
            nonlocal compiled_seconds
            with without_zeros(self.strategy.trainable()):
                expected = StepResult.of(self.eager, clips, progress)
                with self.compiler.running():
                    result = StepResult.of(self.eager, clips, progress)
            if steps is not None:
                compiled_seconds = self.seconds(self.compiled, clips, progress)
            if self.compiler.failure:
                raise RuntimeError(self.compiler.failure)
            return result.error(expected)

        self.trials.judge(COMPILE, error)
        if not self.trials.allow(COMPILE):
            choices.pop(COMPILE.key, None)
        elif not self.compiler.compiled:
            choices[COMPILE.key] = UNMARKED
        else:
            choices[COMPILE.key] = NO_FASTER if ranks.anyone(compiled_seconds > eager_seconds) else KEPT

    def seconds(self, way: Callable[..., object], clips: Batch, progress: float | Tensor) -> float:
        """Time a gradient as the run will take it. Without its graph, a small model would time the host."""
        device, run = clips.frames.device, partial(way, clips, progress)
        with leaving_no_trace(self.strategy, device):
            graphed = self.graphed and self.trials.allow(GRAPHS)
            timed = captured(run, device)[0].replay if graphed else run
            return min(seconds_of(timed, device) for _ in range(TIMINGS))


@contextmanager
def without_zeros(weights: list[Tensor]) -> Iterator[None]:
    """A new model's last layer is often zero, which would hide any fault in the layers before it."""
    zeros, draws = [one.detach() for one in weights if not one.any()], torch.Generator().manual_seed(0)
    for weight in zeros:
        weight.copy_(0.01 * torch.randn(weight.shape, generator=draws))
    try:
        yield
    finally:
        for weight in zeros:
            weight.zero_()


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started

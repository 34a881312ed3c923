"""A whole training step as one CUDA graph: its batches, their gradients, clipping and the optimiser."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from cplvid.core.tape import Tape
from cplvid.nn.graphs import WARM_UP_PASSES, GraphedGradients, captured, on_side_stream
from cplvid.nn.readback import Launched
from cplvid.nn.trials import GRAPHS, Eager, Shortcut, Trials

STEP_GRAPHS = Shortcut("step_graphs", "CUDA graphs of whole steps", GRAPHS.tolerance)
# Adam's first step is the sign of the gradient, which rounding can flip, so weights may differ more.
WEIGHTS_SLACK = 10.0
CHUNK = 2**22  # numbers that are compared at once, since a table of kept clips can be large

# It takes a step with these gradients. It gets from `core.tape` all that differs between steps.
Step = Callable[[Eager, int], Launched]
Named = dict[tuple[str, str], Tensor]  # by the kind of tensor, and by its place


@dataclass
class Recording:
    """One kind of step, such as one with replay."""

    tape: Tape
    graph: tuple[torch.cuda.CUDAGraph, Launched] | None = None


class Launcher:
    """Takes a step as one graph if it can, or else with a graph for each gradient, or else plainly."""

    def __init__(
        self, eager: Eager, optimiser: torch.optim.Optimizer, trials: Trials, graphs: bool, whole: bool
    ) -> None:
        self.eager, self.optimiser, self.trials, self.whole = eager, optimiser, trials, graphs and whole
        self.graphed = GraphedGradients(eager, trials) if graphs else None
        self.gradients: Eager = self.graphed or eager
        self.recordings: list[Recording] = []
        self.device = eager.strategy.trainable()[0].device

    @property
    def records_steps(self) -> bool:
        return self.whole and self.trials.allow(GRAPHS) and self.trials.allow(STEP_GRAPHS)

    def __call__(self, work: Step, step: int, recordable: bool = True) -> Launched:
        if recordable and self.records_steps and (launched := self.as_one_graph(work, step)):
            return launched
        self.recordings.clear()  # this step may replace tensors that they read
        return work(self.gradients, step)

    def as_one_graph(self, work: Step, step: int) -> Launched | None:
        recording = next((one for one in self.recordings if one.tape.fits(step)), None)
        if recording is None:
            before = Snapshot(self.eager.strategy, self.optimiser)
            self.trials.judge(STEP_GRAPHS, lambda: self.trial(work, step, before))
            before.restore()
            return self.as_one_graph(work, step) if self.records_steps else None
        if recording.graph is None:
            self.trials.judge(STEP_GRAPHS, lambda: self.capture(recording, work, step))
        return self.replay(recording, step) if self.records_steps else None

    def replay(self, recording: Recording, step: int) -> Launched:
        assert recording.graph
        graph, (names, numbers) = recording.graph
        recording.tape.load(step)
        graph.replay()
        return Launched(names, numbers.clone())

    def trial(self, work: Step, step: int, before: "Snapshot") -> float:
        """Take the step plainly and as a graph, from the same state. Return how far the two end apart."""
        # Plain passes cannot use the graphs' memory pool, so the graphs are freed and captured again.
        assert self.graphed
        self.graphed.release()
        for recording in self.recordings:
            recording.graph = None
        self.pool = torch.cuda.graph_pool_handle()
        with on_side_stream():
            for _ in range(WARM_UP_PASSES):
                before.restore()
                with (tape := Tape()).running():
                    expected = work(self.eager, step).numbers
        plain = Snapshot(self.eager.strategy, self.optimiser)
        if any(plain.addresses[name] != address for name, address in before.addresses.items()):
            raise RuntimeError("the step replaces a tensor, where a graph needs it changed in place")
        before.restore()
        tape.zero_inputs()  # so that a graph that ignores them fails
        self.recordings.append(recording := Recording(tape))
        self.capture(recording, work, step)
        numbers = self.replay(recording, step).numbers
        if not expected.isfinite().all():  # the run is about to stop
            return 0.0
        errors = [
            float((numbers - expected).norm() / expected.norm().clamp(min=1e-30)),
            *plain.errors(before),
        ]
        return math.inf if any(map(math.isnan, errors)) else max(errors)

    def capture(self, recording: Recording, work: Step, step: int) -> float:
        """Return an error of 0, for `Trials.judge`."""
        self.eager.strategy.zero_grad()
        with recording.tape.running(), capturable(self.optimiser):
            recording.graph = captured(lambda: work(self.eager, step), self.device, self.pool)
        return 0.0


@contextmanager
def capturable(optimiser: torch.optim.Optimizer) -> Iterator[None]:
    """Fused Adam runs alike either way, but needs the flag in a capture, and warns of it outside one."""
    for group in optimiser.param_groups:
        group["capturable"] = True
    try:
        yield
    finally:
        for group in optimiser.param_groups:
            group["capturable"] = False


class Snapshot:
    """A copy, on the host, of all that a step changes."""

    def __init__(self, module: torch.nn.Module, optimiser: torch.optim.Optimizer) -> None:
        self.module, self.optimiser = module, optimiser
        live = self.live()
        self.saved = {name: tensor.detach().to("cpu", copy=True) for name, tensor in live.items()}
        self.addresses = {name: tensor.data_ptr() for name, tensor in live.items()}

    def live(self) -> Named:
        tensors = {
            ("weights" if tensor.requires_grad else name.rpartition(".")[2], name): tensor
            for name, tensor in self.module.state_dict(keep_vars=True).items()
        }
        for weight, state in self.optimiser.state.items():
            tensors |= {(f"optimiser {kind}", str(id(weight))): tensor for kind, tensor in state.items()}
        return tensors

    @torch.no_grad()
    def restore(self) -> None:
        """Write it back in place. State that the optimiser has made since stays, as the zeros it began as."""
        state = {}
        for name, tensor in self.live().items():
            if name not in self.saved:
                tensor.zero_()
            elif name[0].startswith("optimiser "):
                tensor.copy_(self.saved[name])
            else:
                state[name[1]] = self.saved[name]
        self.module.load_state_dict(state)

    def errors(self, before: "Snapshot") -> list[float]:
        """For each kind of tensor, return its live distance from this, over how far this is from `before`."""
        apart, moved = defaultdict[str, float](float), defaultdict[str, float](float)
        for name, tensor in self.live().items():
            saved = self.saved[name]
            apart[name[0]] += squared_distance(tensor.detach(), saved)
            moved[name[0]] += squared_distance(before.saved.get(name, torch.zeros_like(saved)), saved)
        slack = {"weights": WEIGHTS_SLACK}
        return [math.sqrt(apart[kind] / max(moved[kind], 1e-60)) / slack.get(kind, 1) for kind in apart]


def squared_distance(one: Tensor, other: Tensor) -> float:
    """Missing pixels are NaN, which counts as a number far from any pixel."""
    pairs = zip(one.flatten().split(CHUNK), other.flatten().split(CHUNK), strict=True)
    return sum(
        float((a.cpu().double().nan_to_num(1e6) - b.double().nan_to_num(1e6)).square().sum())
        for a, b in pairs
    )

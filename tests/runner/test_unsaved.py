"""Data outside a method's `state_dict`: a hoard is refused wherever it lies, and a cache is let pass."""

import io
import itertools
import sys
from collections import deque
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pytest
import torch
from builders import CPU, TINY, run_recipe, tiny_recipe
from control_builders import run_control
from PIL import Image
from torch import nn

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.records.run import RunFolder
from cplvid.runner import runner
from cplvid.runner.checkpoint import save_checkpoint

KEPT, GRIDS = [], {}
RING = np.zeros((4, 16, 16), np.float32)
QUICK = {"tasks": ["oak", "ice"], "evaluation.max_clips": 1}


class Gain(api.FixedWindow):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.gain = nn.Parameter(torch.ones(()))

    def predict_window(self, frames, actions, task, noise):
        return self.gain * frames[:, -1:]


@dataclass(slots=True)
class Box:
    content: object


def pickled(tensor):
    torch.save(tensor, file := io.BytesIO())
    return file


def frames_of(task):
    return api.sample_clips([task], 2).frames


FORMS = {
    "list": lambda task: [frames_of(task)],
    "clips": lambda task: {task.name: api.sample_clips([task], 2)},
    "deque": lambda task: deque(frames_of(task).numpy()),
    "floats": lambda task: frames_of(task).tolist(),
    "bytes": lambda task: frames_of(task).numpy().tobytes(),
    "file": lambda task: pickled(frames_of(task)),
    "picture": lambda task: Image.fromarray(api.to_uint8(frames_of(task))[0, 0, 0].numpy()),
    "slots": lambda task: Box(frames_of(task)),
    "closure": lambda task: lambda frames=None: task[0],
    "partial": lambda task: partial(torch.clone, frames_of(task)),
    "iterator": lambda task: itertools.cycle([frames_of(task)]),
    "generator": lambda task: task.evenly(4),
    "loader": lambda task: torch.utils.data.DataLoader(task),
    "task": lambda task: task,
    "windows": lambda task: [task.window(0)],
    "sparse": lambda task: frames_of(task).to_sparse(),
    "network": lambda task: [api.Frozen(nn.Linear(2, 2))],
}


class Private(api.Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.form = settings.options["form"]

    def end_task(self, task):
        self._kept = FORMS[self.form](task)


class Transient(api.Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.register_buffer("ring", torch.zeros(4, *shape.frame), persistent=False)

    def end_task(self, task):
        self.ring[task.index] = frames_of(task)[0, 0]


class OnClass(api.Strategy):
    shelf = {"clips": []}  # noqa: RUF012

    def after_step(self, clips, progress):
        self.shelf["clips"].append(clips)


def remember(frames):
    KEPT.append(frames)


class InGlobal(api.Strategy):
    def forward(self, clips, progress):
        remember(clips.frames)
        return super().forward(clips, progress)


class InGlobalRing(api.Strategy):
    def end_task(self, task):
        RING[task.index] = frames_of(task)[0, 0, 0].numpy()


class InDefault(api.Strategy):
    def end_task(self, task, kept=[]):  # noqa: B006
        kept.append(frames_of(task))


class InQueue(api.Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self._recent = deque(maxlen=2)

    def after_step(self, clips, progress):
        self._recent.append(clips)


class InModel(Gain):
    _seen = ()

    def predict_window(self, frames, *rest):
        self._seen += (frames,) * self.training
        return super().predict_window(frames, *rest)


def check(method, data, keys=None):
    api.check(method, data=data, overrides=TINY | (keys or {}), device="cpu")


@pytest.mark.parametrize("form", FORMS)
def test_a_private_hoard_is_refused_in_any_form(tiny_data, form):
    with pytest.raises(UserError, match=r"`_kept.*` holds data.*register_buffer"):
        check((Gain, Private), tiny_data, {"options.form": form})


@pytest.mark.parametrize(
    ("method", "place"),
    [
        ((Gain, Transient), "ring"),
        ((Gain, OnClass), "OnClass.shelf"),
        ((Gain, InGlobal), "KEPT"),
        ((Gain, InGlobalRing), "RING"),
        ((Gain, InDefault), "end_task.defaults"),
        ((Gain, InQueue), "_recent"),
        (InModel, "InModel._seen"),
    ],
)
def test_a_hoard_is_refused_wherever_it_lies(tiny_data, method, place):
    with pytest.raises(UserError, match=f"{place}` holds data"):
        check(method, tiny_data)


class Late(api.Strategy):
    _kept = ()

    def batches(self, real, step):
        self._kept += (real,) * (step == 4)
        yield real


class FromThirdTask(api.Strategy):
    def end_task(self, task):
        self._kept = task if task.index == 2 else None


def run(method, data, out, keys=None):
    name = "+".join(part if isinstance(part, str) else f"{__name__}:{part.__name__}" for part in method)
    run_recipe(tiny_recipe(QUICK | {"methods": [name]} | (keys or {})), data, out, CPU)
    return RunFolder.of(out, name, 0).read()


@pytest.mark.parametrize(("strategy", "tasks_done"), [(Late, 0), (FromThirdTask, 2)])
def test_a_hoard_that_begins_after_the_check_is_refused_before_a_checkpoint_lacks_it(
    tiny_data, tmp_path, monkeypatch, strategy, tasks_done
):
    saved = []

    def save(path, position, state, optimiser):
        saved.append(vars(state).get("_kept"))
        save_checkpoint(path, position, state, optimiser)

    monkeypatch.setattr(runner, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(runner, "save_checkpoint", save)
    check((Gain, strategy), tiny_data)
    with pytest.raises(UserError, match="`_kept` holds data"):
        run((Gain, strategy), tiny_data, tmp_path, {"tasks": ["oak", "ice", "felt"]})
    assert saved and not any(saved)
    assert len(list(tmp_path.glob("test_unsaved*/seed0/checkpoints/after-*"))) == tasks_done


@cache
def window(size):
    return torch.hann_window(size)


class Caching(Gain):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.register_buffer("places", torch.arange(16.0), persistent=False)
        self.lstm, self._zeros = nn.LSTM(16, 16), {}
        self.graph, self.template = torch.eye(3).to_sparse(), torch.empty(3, device="meta")

    def predict_window(self, frames, *rest):
        ones = GRIDS.setdefault(len(frames), torch.ones(len(frames), 1, 1, 1, 1))
        zeros = self._zeros.setdefault(len(frames), 0 * ones * window(16) * self.places)
        self.last = frames.detach() * ones + zeros
        return super().predict_window(self.last, *rest)


class Replaying(api.Strategy):
    """It decodes its buffer when it first replays, which is after the steps of the check."""

    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.register_buffer("kept", torch.empty(0, shape.length, *shape.frame, dtype=torch.uint8))
        self._decoded, self.losses = None, []

    def end_task(self, task):
        self.kept = torch.cat([self.kept, api.to_uint8(frames_of(task))])

    def batches(self, real, step):
        self.losses.append(torch.rand(()))
        if len(self.kept) and step == 4:
            if self._decoded is None or len(self._decoded) != len(self.kept):
                self._decoded = self.kept / 255
            yield api.Clips(self._decoded[:2], real.actions, real.task, real.noise)
        yield real


def test_constants_caches_and_logs_pass_and_count_for_nothing(tiny_data, tmp_path):
    record = run((Caching, Replaying), tiny_data, tmp_path)
    assert (record.finished, record.kept_bytes) == (True, 4 * 7 * 3 * 16 * 16)


@pytest.mark.parametrize("strategy", ["lwf", "replay", "experts"])
def test_a_models_caches_pass_in_a_strategys_copies_of_it(tiny_data, strategy):
    check((Caching, strategy), tiny_data, {"replay.every": 6})


def test_a_notebooks_globals_are_searched(tiny_data, monkeypatch):
    monkeypatch.delattr(sys.modules[__name__], "__file__")
    with pytest.raises(UserError, match="KEPT"):
        check((Gain, InGlobal), tiny_data)


class Linear(api.Agent):
    schedule = api.Schedule(random_steps=8, first_updates=6, steps_per_update=100, batch_size=2)

    def __init__(self, action_size, settings):
        super().__init__(action_size, settings)
        self.net = nn.Linear(action_size, 1)

    def networks(self):
        return {"net": api.Network(self.net, 0.01)}

    def forward(self, batch):
        self._actions = batch.actions * GRIDS.setdefault("agent", torch.ones(self.action_size))
        return {"net": {"error": (self.net(self._actions)[..., 0] - batch.rewards).square().mean(1)}}


class KeepsBatches(api.AgentStrategy):
    def end_task(self, task, buffer):
        super().end_task(task, buffer)
        self.kept = [buffer.sample(4, 2)]


class KeepsTheBuffer(api.AgentStrategy):
    def end_task(self, task, buffer):
        super().end_task(task, buffer)
        self.kept = buffer.frames


class KeepsLate(api.AgentStrategy):
    kept = ()

    def batches(self, buffer, step):
        self.kept += (buffer.sample(4, 2),) * (step == 4)
        return super().batches(buffer, step)


@pytest.mark.parametrize("strategy", [KeepsBatches, KeepsTheBuffer, KeepsLate])
def test_an_agents_hoard_is_refused(tmp_path, strategy):
    with pytest.raises(UserError, match=r"`kept` holds data.*EpisodeBuffer"):
        run_control(tmp_path, f"{__name__}:Linear+{__name__}:{strategy.__name__}")


def test_an_agents_caches_pass(tmp_path):
    record = run_control(tmp_path, f"{__name__}:Linear").read()
    assert (record.finished, record.kept_bytes) == (True, 0)

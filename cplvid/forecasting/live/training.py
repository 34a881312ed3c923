"""A live learner's strategy, which `run`'s own loop and boundaries train a batch at a time."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from cplvid.core.console import note
from cplvid.core.errors import Diverged
from cplvid.core.noise import stable_seed
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import Manifest
from cplvid.data.schedule import Segment
from cplvid.data.streams import Stream, TrainingTask
from cplvid.data.windows import for_model
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.detectors import AppearanceDetector, detector_of
from cplvid.forecasting.learner import HiddenLoop
from cplvid.forecasting.live.buffer import LiveDraws, RecentClips
from cplvid.forecasting.live.setup import Setup, check_strategy
from cplvid.forecasting.start.loading import load_fitting
from cplvid.forecasting.start.source import Source
from cplvid.forecasting.strategies.base import add_modules_for
from cplvid.forecasting.training.boundaries import Detected, Hidden
from cplvid.forecasting.training.loop import TrainingLoop, speed_for
from cplvid.forecasting.training.precision import cpu_gains_from_bf16
from cplvid.nn.trials import Trials
from cplvid.runner.checkpoint import Checkpoint, Position, save_checkpoint

STREAM = Segment(range(1))


class LiveTraining:
    def __init__(
        self, setup: Setup, shape: ClipShape, device: torch.device, source: Source | None = None
    ) -> None:
        torch.manual_seed(stable_seed(setup.options.seed, "build"))
        self.setup, self.device = setup, device
        self.strategy = setup.method.build(shape, setup.settings).to(device)
        check_strategy(setup.label, self.strategy)
        if source and (afresh := load_fitting(self.strategy, source.weights, source.name)):
            note(f"These layers of {source.name} do not fit, and start afresh: {', '.join(afresh)}")
        self.recent = RecentClips(shape, setup.settings.training.batch_size, setup.options.stride)
        self.state = nn.ModuleDict({"method": self.strategy, "recent": self.recent})
        self.steps, self.tasks, self.trials = 0, 0, Trials()
        self.loop: HiddenLoop | None = None  # until the first batch, with which the first task begins
        stream = self.strategy, LiveDraws(self.recent, shape), setup.options.seed, device
        if detector := detector_of(self.strategy):
            detector.max_tasks = setup.options.max_tasks
        self.boundaries = Detected(*stream, detector=detector) if detector else Hidden(*stream)

    @property
    def labels(self) -> list[str]:
        return [f"task {label + 1}" for label in range(self.tasks)]

    def add(self, frame: NDArray[np.uint8], action: NDArray[np.float32] | None) -> None:
        # A clip of two scenes would widen the first one's Gaussian until it held both, and hid the change.
        if isinstance(detector := detector_of(self.strategy), AppearanceDetector) and len(self.recent.frames):
            pair = for_model(np.stack([self.recent.frames[-1].numpy(), frame]), self.strategy.shape)
            if detector.is_cut(pair.to(self.device)):
                self.recent.end_episode()
        self.recent.add(frame, action)
        if self.recent.batches > self.steps:
            self.step()

    def step(self) -> None:
        if not self.loop:
            self.check_contract()
            self.boundaries.begin(STREAM)
            self.loop = self.new_loop()
        try:
            self.loop.step(self.steps)
            self.loop.loop.readback.read()  # a forecast or a save may follow any step
        except Diverged as error:
            raise Diverged(
                f"Training diverged at step {self.steps + 1}: the loss or its gradient is not a number. "
                "Check the actions' units, or start again with a lower training.learning_rate."
            ) from error
        self.steps, self.tasks = self.steps + 1, max(self.tasks, self.boundaries.label() + 1)

    def check_contract(self) -> None:
        """Try a copy of a user's classes on the first batch, as `run` does on its data."""
        if ":" in self.setup.name:
            tasks: list[TrainingTask] = [self.boundaries.batch_at(0, label) for label in range(2)]
            stream = Stream(Manifest.model_construct(), self.strategy.shape, tasks, [])
            Contract(self.setup.name, self.setup.settings, stream, self.device).check()

    def new_loop(self) -> HiddenLoop:
        _, _, method, settings, options = self.setup
        cpu_bf16 = cpu_gains_from_bf16(self.strategy.model)
        speed = speed_for(settings.speed, self.device, method.pure, cpu_bf16, method.traceable)
        tasks, feed, _ = self.boundaries.training_data(STREAM)
        loop = TrainingLoop(
            self.strategy,
            tasks,
            settings.training,
            options.seed,
            self.device,
            speed,
            trials=self.trials,
            feed=feed,
            endless=True,
        )
        return HiddenLoop(loop, self.boundaries, 0)

    def save(self, path: Path) -> None:
        trials = self.trials
        position = Position(
            step=self.steps, labels=self.labels, fallbacks=trials.failed, choices=trials.choices
        )
        save_checkpoint(path, position, self.state, self.loop.optimiser if self.loop else None)

    def restore(self, checkpoint: Checkpoint) -> None:
        position = checkpoint.position
        self.steps, self.tasks = position.step, len(position.labels)
        self.trials = Trials(position.fallbacks, position.choices)
        if isinstance(self.boundaries, Detected):
            add_modules_for(self.strategy, self.tasks, self.device, self.setup.options.seed)
        checkpoint.restore_strategy(self.state)
        if self.steps:
            self.loop = self.new_loop()
            checkpoint.restore_optimiser(self.loop.optimiser)

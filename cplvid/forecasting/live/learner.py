"""`api.OnlineLearner`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import ArrayLike

from cplvid.config.python_keys import Listed
from cplvid.core import ranks
from cplvid.core.console import note, warn
from cplvid.core.device import set_up_device
from cplvid.core.errors import UserError
from cplvid.forecasting.live.folder import LiveFolder
from cplvid.forecasting.live.inputs import PAIRING, Bounds, Inputs
from cplvid.forecasting.live.model import LiveModel
from cplvid.forecasting.live.setup import LiveOptions, set_up
from cplvid.forecasting.live.training import LiveTraining
from cplvid.forecasting.planning.planner import Plan, plan
from cplvid.forecasting.prediction.context import Actions, Video
from cplvid.forecasting.prediction.forecast import Forecast
from cplvid.forecasting.prediction.trained import TrainedModel
from cplvid.forecasting.start.source import Source


class OnlineLearner:
    """Learns from frames as they come, and finds changes of task itself. Use it from one thread.

    The recipe's data, tasks and schedule are not used. The learning rate is constant, and teacher forcing and
    a strategy's `progress` run their course over `training.steps`. `stride` counts the frames between the
    starts of clips. `action_bounds` standardises the actions, and bounds the plans. A method that does not
    act on boundaries, such as `er`, has no detector and reports one task. What is kept for each task stops
    growing at `max_tasks`, but a strategy of your own must bound what its steps keep.
    """

    def __init__(
        self,
        method: Listed = "cpl-plus",
        folder: str | Path | None = None,
        *,
        recipe: str | Path = "live",
        overrides: Mapping[str, Any] | None = None,
        action_bounds: Bounds | None = None,
        stride: int = 1,
        max_tasks: int = 16,
        save_every: int = 600,
        seed: int = 0,
        device: str | None = None,
    ) -> None:
        """It resumes from its `folder`, and saves there every `save_every` frames and when it is closed."""
        if ranks.launched():
            raise UserError("A live learner is one process. Start it without torchrun.")
        if not isinstance(save_every, int) or save_every < 1:
            raise UserError(f"`save_every` is a number of frames above 0, not {save_every!r}.")
        options = LiveOptions.checked(seed=seed, stride=stride, max_tasks=max_tasks)
        self._setup = setup = set_up(method, recipe, overrides, options)
        if setup.settings.actions and setup.settings.standardise_actions and action_bounds is None:
            raise UserError("The recipe standardises actions, so pass their range in `action_bounds`.")
        self._device, self._bounds, self._save_every = set_up_device(device), action_bounds, save_every
        self._begun: tuple[Inputs, LiveTraining] | None = None  # by the first frame
        self._model: LiveModel | None = None
        self._source: Source | None = None  # of the first weights, unless it resumes
        self._closed = self._in_step = False
        self._folder = None if folder is None else LiveFolder(Path(folder))
        try:
            self._resume()
        except BaseException:
            self._release()
            raise

    def _resume(self) -> None:
        if not (saved := self._folder and self._folder.read(self._setup, self._bounds)):
            if (settings := self._setup.settings).init:
                self._source = Source.named(
                    settings.init, [self._setup.method], settings.model_dump()["options"]
                )
            return
        inputs, checkpoint = saved
        with self._apart_from_the_caller():
            training = LiveTraining(self._setup, inputs.shape, self._device)
            training.restore(checkpoint)
        self._begun = inputs, training
        if training.recent.episode_frames:
            note(
                "The learner was saved within an episode. Unless the next frame follows, call end_episode()."
            )

    def observe(self, frame: ArrayLike, action: ArrayLike | None = None) -> None:
        """Take a frame, and the action that leads from it to the next. An episode's last frame needs none.

        A frame is (H, W, C), (C, H, W) or (H, W), of uint8 or floats from 0 to 1. The first fixes the shape.
        Frames are shrunk to `frame_size`, or to 64x64 if the recipe has none, and are never enlarged.
        The call that fills a batch also learns from it. One that is refused changes nothing.
        """
        self._check_open()
        inputs, training = self._begun or (Inputs.of(frame, action, self._bounds, self._setup.settings), None)
        taken = inputs.frame(frame), inputs.action(action)
        if training and training.recent.lacks_action:
            raise UserError(f"The last frame had no action, so call end_episode() before another. {PAIRING}")
        with self._apart_from_the_caller():
            training = training or LiveTraining(self._setup, inputs.shape, self._device, self._source)
            self._begun, self._in_step = (inputs, training), True
            training.add(*taken)
            if self._model and self._model.labels != training.labels:
                self._model.describe()
            self._in_step = False
        if self._folder and self.frames % self._save_every == 0:
            self.save()

    def end_episode(self) -> None:
        """Say that the next frame does not follow from the last, so that no clip holds both."""
        self._check_open()
        if self._begun:
            with self._apart_from_the_caller():
                self._begun[1].recent.end_episode()

    @property
    def frames(self) -> int:
        """How many it has observed, including those before it resumed."""
        return int(self._begun[1].recent.frames_seen) if self._begun else 0

    @property
    def steps(self) -> int:
        return self._begun[1].steps if self._begun else 0

    @property
    def tasks(self) -> list[str]:
        """Those that it has found: `task 1`, `task 2` and so on."""
        return self._begun[1].labels if self._begun else []

    @property
    def task(self) -> str | None:
        """The task of the last batch."""
        return self.tasks[self._begun[1].boundaries.label()] if self._begun and self.steps else None

    @property
    def state_bytes(self) -> int:
        """Of the model, all that its strategy and detector keep, and the recent frames."""
        return sum(one.nbytes for one in self._begun[1].state.state_dict().values()) if self._begun else 0

    @property
    def model(self) -> TrainedModel:
        """The model, which goes on learning. It serves `rollout`, `push_to_hub` and `WorldModelEnv`."""
        self._check_whole()
        if not (self._begun and self.steps):
            settings = self._setup.settings
            raise UserError(
                f"The learner has no model until `steps` is above 0. Its first step takes "
                f"{settings.training.batch_size} clips, each of {settings.context + settings.horizon} frames "
                "of one episode."
            )
        self._model = self._model or LiveModel(*self._begun)
        return self._model

    def forecast(
        self, frames: Video, horizon: int | None = None, actions: Actions = None, **options: Any
    ) -> Forecast:
        """Do as `TrainedModel.forecast` does, with actions in the units that `observe` takes."""
        return self.model.forecast(frames, horizon, actions, **{"standardised": False, **options})

    def plan(self, frames: ArrayLike, goal: ArrayLike, **options: Any) -> Plan:
        """Do as `api.plan` does."""
        return plan(self.model, frames, goal, **options)

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Export the model as it is now, for `TrainedModel.from_pretrained`."""
        self.model.save_pretrained(folder, overwrite=overwrite)

    def save(self) -> None:
        """Write all that it needs to go on from this very frame."""
        self._check_open()
        if not self._folder:
            raise UserError("This learner was given no folder to save in. `save_pretrained` keeps its model.")
        if self._begun:
            self._folder.write(*self._begun)

    def close(self) -> None:
        """Save, unless a step was cut short, and free the folder. Its model can still be used."""
        if self._folder and not self._closed:
            if self._in_step:
                warn(f"A step was cut short, so {self._folder.path} stays as it was last saved.")
            else:
                self.save()
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _release(self) -> None:
        self._closed = True
        if self._folder:
            self._folder.close()

    def _check_open(self) -> None:
        if self._closed:
            raise UserError("This learner is closed. Open its folder again to go on.")
        self._check_whole()

    def _check_whole(self) -> None:
        if self._in_step:
            mend = "Close it, and open its folder again" if self._folder else "Make a new one"
            raise UserError(f"A step failed or was interrupted, so this learner is half updated. {mend}.")

    @contextmanager
    def _apart_from_the_caller(self) -> Iterator[None]:
        """A control loop may have autograd off, and its own random draws must not follow the steps' seeds."""
        gpus = [] if self._device.type == "cpu" else [self._device]
        with (
            torch.random.fork_rng(gpus, device_type=self._device.type if gpus else "cuda"),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            yield

"""The model that a run had after one of its tasks, from the run or from an exported folder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import ArrayLike, NDArray

from cplvid.core.device import full_precision, set_up_device
from cplvid.core.errors import UserError
from cplvid.data.clips import Context
from cplvid.data.manifest import FRAME_SIZE, Framing
from cplvid.data.scales import ActionScale, padded
from cplvid.data.schedule import distinct, visit_names
from cplvid.data.windows import for_model
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.prediction.actions import OwnActions, read_as_prepared, warn_of_other_units
from cplvid.forecasting.prediction.array_context import read_array_context
from cplvid.forecasting.prediction.context import (
    Actions,
    Video,
    VideoContext,
    actions_for,
    as_array,
    read_context,
)
from cplvid.forecasting.prediction.forecast import Forecast
from cplvid.forecasting.prediction.loaded import LoadedModel
from cplvid.forecasting.prediction.rollouts import Rollouts
from cplvid.forecasting.prediction.sensors import read_sensors
from cplvid.forecasting.prediction.units import in_own_units, is_standardised
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.sharing import hub
from cplvid.forecasting.sharing.config import WEIGHTS, ModelConfig
from cplvid.forecasting.sharing.describing import describe_run
from cplvid.forecasting.sharing.folder import Exported, files_of, is_export, read_export, write_export
from cplvid.forecasting.strategies.base import add_modules_for
from cplvid.ingest import limits
from cplvid.ingest.actions.files import Choice
from cplvid.ingest.sources.lerobot.finding import is_set
from cplvid.ingest.sources.lerobot.one_episode import RobotEpisode
from cplvid.records.mixing import warn_of_edits
from cplvid.records.run import RunFolder
from cplvid.runner.checkpoint import Checkpoint


class TrainedModel(LoadedModel):
    """It needs only the run's folder or an exported one, and no data."""

    def __init__(self, run: str | Path, device: str | None = None, *, after: int | str | None = None) -> None:
        """`run` is a run's folder, a checkpoint in it, or an export. `after` is a task's name or number.

        Tasks count from 1, and the model knows only the `tasks` learned by then. Its network is `strategy`.
        """
        path, self.device = Path(run), set_up_device(device)
        path = path.parent if path.name == WEIGHTS else path
        if is_export(path):
            if after is not None:
                raise UserError(f"{path} is an exported model, with no earlier state for `after` to choose.")
            self._take(read_export(path, (), {}))
        elif path.suffix == ".safetensors":
            self._open_run(*run_of_checkpoint(path, after))
        else:
            self._open_run(RunFolder(path), after)

    def _open_run(self, folder: RunFolder, after: int | str | None) -> None:
        self.record = folder.read_finished(Settings) if after is None else folder.read(Settings)
        if not (isinstance(self.record.settings, Settings) and self.record.data.shape):
            raise UserError(f"{folder.path} is a {self.record.kind} run, and this takes a forecasting one.")
        if self.record.role == "reference":
            raise UserError(f"{self.record.method} makes no forecasts, so it has no model. Name another run.")
        self.settings, self.shape = self.record.settings, self.record.data.shape
        self.seed, self.action_scales = self.record.seed, self.record.data.action_scales
        self.data_name, order = self.record.data.name, self.record.data.visits
        visits = visits_done(folder, visit_names(order), after)
        self.tasks, checkpoint = distinct(order[:visits]), Checkpoint.read(folder.checkpoint_after(visits))
        self.labels = checkpoint.position.labels or self.tasks
        self.method, self._run, self._visits = find_method(self.record.name, self.settings), folder, visits
        warn_of_edits(self.record)
        self.strategy = self.method.build(self.shape, self.settings).to(self.device)
        add_modules_for(self.strategy, len(self.labels), self.device)
        checkpoint.restore_strategy(self.strategy)
        # A run of format 3 or less does not say, but all data was then prepared in one way.
        framing = self.record.data.framing or Framing.of(self.record.data.name, FRAME_SIZE, {})
        self.framing = framing.model_copy(update={"grey": self.shape.channels == 1})

    def _take(self, exported: Exported) -> None:
        self._config, self.method, self.settings, strategy = exported
        config, self.strategy = self._config, strategy.to(self.device)
        self.shape, self.framing, self.action_scales = config.shape, config.framing, config.action_scales
        self.tasks, self.labels = distinct(config.visits), config.labels
        self.seed, self.data_name = config.seed, config.origin.data

    @cached_property
    def _config(self) -> ModelConfig:
        """A run's scores are read only if it is exported."""
        return describe_run(self._run, self.record, self.method, self._visits, self.labels, self.framing)

    def _files(self) -> dict[str, bytes]:
        return files_of(Exported(self._config, self.method, self.settings, self.strategy), self.device)

    @classmethod
    def from_pretrained(
        cls,
        folder_or_id: str | Path,
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        device: str | None = None,
        classes: Sequence[type] = (),
        options: Mapping[str, Any] | None = None,
        token: str | None = None,
        cache_dir: str | Path | None = None,
    ) -> Self:
        """Load an exported model. Nothing that it names is imported, so pass any `classes` of your own.

        It is a folder, or else OWNER/NAME on the Hub, where `revision` is a branch, a tag or a commit.
        An option with a slash or a backslash may be a path and is not exported, so pass it in `options`.
        """
        model = cls.__new__(cls)  # the constructor would also open a run, which may name any code
        model.device = set_up_device(device)
        folder = hub.locate(folder_or_id, revision, local_files_only, token, cache_dir)
        model._take(read_export(folder, classes, options or {}))
        return model

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the config, the weights and the card. `overwrite` replaces only an earlier export's files."""
        write_export(Path(folder), self._files(), overwrite)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool = True,
        commit_message: str = "Add the model",
        token: str | None = None,
    ) -> str:
        """Upload the export's three files in one commit, and return its address.

        It replaces files of the same names. A public repository is refused unless `private` is false.
        """
        return hub.push(repo_id, self._files(), private, token, commit_message)

    @full_precision()
    def forecast(
        self,
        video: Video,
        horizon: int | None = None,
        actions: Actions = None,
        *,
        start: int | None = None,
        task: str | None = None,
        standardised: bool | None = None,
        episode: int | None = None,
        camera: str | None = None,
        axes: str | None = None,
        key: str | None = None,
        states: ArrayLike | None = None,
        views: ArrayLike | None = None,
    ) -> Forecast:
        """Forecast how a video, a folder of numbered images, an array or a tensor goes on.

        An array is one clip, as (T, H, W, C), (T, C, H, W) or (T, H, W), of uint8 or floats from 0 to 1, and
        none of its frames is dropped. The last are the context, unless `start` chooses others.
        Actions and arrays are in their own units, unless they are `standardised`, as a stream's clips are.
        A clip's own tensors are recognised. Other arrays that could be either are refused until it is stated.
        With `episode`, the video is a LeRobot data set, and the actions are by default the recorded ones.
        So are `states` and `views`, which have a row for each frame. Only the context's rows are read.
        """
        horizon = self.shape.horizon if horizon is None else horizon
        if not 1 <= horizon <= limits.HORIZON:
            raise UserError(f"The horizon is from 1 to {limits.HORIZON:,} frames, not {horizon}.")
        if start is not None and start < 0:
            raise UserError(f"`start` counts frames from 0, not {start}. Leave it out to use the last ones.")
        self.check_task(task)
        # The chosen columns are either those of a LeRobot data set's tables, or those of action files.
        chosen, of_tables = self.framing.action_columns, self.data_name == "lerobot"
        footage = footage_of(video, episode, camera, chosen if of_tables else None, self.framing.views)
        value_range, learned = self.shape.value_range, self.action_scales
        standardised = is_standardised(video, actions, standardised, self.shape, learned)
        if standardised and value_range and not isinstance(video, str | Path):
            footage, axes = in_own_units(as_array(video), self.shape), "THWC"
        if isinstance(actions, str | Path) and self.shape.action_size and not standardised:
            actions = read_as_prepared(Path(actions), None if of_tables else chosen, learned)
        if value_range:
            given = read_array_context(footage, self.shape, start, axes, key, self.framing.missing)
            if (rows := actions_for(self.shape, actions)) is not None:
                ahead = [given.numbers[-1] + step for step in range(1, horizon + 1)]
                given = given._replace(actions=OwnActions.covering(rows, given.numbers, ahead, 1))
        elif axes or key:
            raise UserError("Only a model of arrays takes --axes and --key.")
        else:
            given = read_context(footage, self.framing, replace(self.shape, horizon=horizon), actions, start)

        def read_view(view: NDArray | RobotEpisode) -> NDArray:
            """Take a camera's recording, or only its frames of the context."""
            if value_range and not isinstance(view, RobotEpisode):
                view = in_own_units(view, self.shape) if standardised else view
                order = axes if axes and axes.upper().startswith("T") else None
                return read_array_context(view, self.shape, None, order, None, self.framing.missing).frames
            first = given.numbers[0] if isinstance(view, RobotEpisode) else None
            return read_context(view, self.framing, replace(self.shape, action_size=0), None, first).frames

        for sensor, one in (("states", states), ("views", views)):
            if one is not None and sensor not in self.shape.sensors:
                raise UserError(f"This model was trained without {sensor}, so it takes none.")
        sensors = read_sensors(self.strategy.shape, footage, given.numbers, states, views, read_view)
        context_for = partial(self.context_of, given, sensors)
        learned, width = {} if standardised else learned, self.shape.action_size
        scales = given.actions.scales_that_fit(learned, width, task) if given.actions else {}
        predictor, noise = self.predictor_for(horizon), self.noise()
        belief, _, scale = self.infer_task(
            scales, task, lambda scale, label: predictor.infer(context_for(scale), noise, label)
        )
        context = context_for(scale)
        if scales and context.actions is not None:
            warn_of_other_units(context.actions)
        frames, label = predictor.forecast(context, noise, belief)
        made = self.shape.shown(frames[0], context)[0].movedim(1, -1).contiguous().cpu().numpy()
        made = value_range.unscaled(made) if value_range else made
        name = self.labels[int(label)] if self.strategy.tells_tasks_apart else None
        std = None
        if self.strategy.samples_weights:
            std = predictor.uncertainty(context, noise, label)[0].cpu().numpy()
        return Forecast(made, given.frames, given.numbers, name, given.fps, std, value_range)

    def rollout(
        self,
        frames: ArrayLike,
        actions: ArrayLike,
        *,
        past_actions: ArrayLike | None = None,
        task: str | None = None,
        last: int | None = None,
        standardised: bool = False,
    ) -> torch.Tensor:
        """Return the frames (N, steps, H, W, C) that follow `frames` under each of `actions` (N, steps, A).

        Actions are in the robot's own units, and the frames are floats with gradients to them. `past_actions`
        are those between the given frames. Without them, the forecast starts from the last frame alone.
        With one frame, give the action under which the scene is at rest, such as the robot's present pose.
        An action lasts for one of the model's frames, also where `prepare` dropped frames. All candidates get
        the same noise. `last` returns only so many frames at the end, which saves rendering the others.
        """
        rollouts = Rollouts(self, frames, past_actions, task, like=actions, standardised=standardised)
        return rollouts(actions, last)

    def context_of(
        self, given: VideoContext, sensors: Mapping[str, torch.Tensor], scale: ActionScale | None
    ) -> Context:
        sensors = {name: one.to(self.device) for name, one in sensors.items()}
        frames = for_model(given.frames, self.shape)[None].to(self.device)
        if given.actions is None:
            return Context(frames, None, **sensors)
        actions = given.actions.columns(scale)
        if scale:
            actions = padded(scale.standardised(actions), self.shape.action_size)
        return Context(frames, torch.from_numpy(actions)[None].to(self.device), **sensors)


def footage_of(
    video: Video, episode: int | None, camera: str | None, columns: Choice, views: Sequence[str]
) -> Video | RobotEpisode:
    if isinstance(video, str | Path) and episode is not None:
        return RobotEpisode(Path(video), episode, camera, columns, views)
    if episode is not None or camera or (isinstance(video, str | Path) and is_set(Path(video))):
        raise UserError("For a LeRobot data set, name its folder and an --episode. Only that takes --camera.")
    return video


def run_of_checkpoint(path: Path, after: int | str | None) -> tuple[RunFolder, int]:
    if not (folder := RunFolder(path.absolute().parent.parent)).exists():
        raise UserError(
            f"{path} is not in a run's folder, and a checkpoint alone does not say what its model is. "
            "To take a model away, write it to a folder with `cplvid export RUN --out DIR`."
        )
    if after is not None or not (named := re.fullmatch(r"after-(\d+)", path.stem)):
        raise UserError("Name a checkpoint such as RUN/checkpoints/after-1.safetensors, with no `after`.")
    return folder, int(named[1])


def visits_done(folder: RunFolder, visits: list[str], after: int | str | None) -> int:
    if after is None:
        return len(visits)
    saved = {seen: task for seen, task in enumerate(visits, 1) if folder.checkpoint_after(seen).exists()}
    # A command gives a number as text, and a task that is named so comes first.
    numbers = {str(seen): seen for seen in saved} | {task: seen for seen, task in saved.items()}
    if after in saved or after in numbers:
        return numbers[after] if isinstance(after, str) else after
    choices = ", ".join(f"{seen} ({task})" for seen, task in saved.items()) or "no task yet"
    raise UserError(f"{folder.path} has no checkpoint after {after!r}. It has one after {choices}.")

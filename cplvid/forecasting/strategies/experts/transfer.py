"""`cpl-transfer`: experts that read every task's actions in the image's axes, so that dynamics carry over."""

from collections.abc import Iterable

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.console import note
from cplvid.core.errors import UserError
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.models.image_axes import add_axes, axes_of
from cplvid.forecasting.strategies.experts.fresh import Fresh
from cplvid.forecasting.strategies.experts.strategy import Experts

FITTED_CLIPS = 256


class Transfer(Experts):
    pure, takes_returns, stacks = True, True, False
    recordable_hooks = True

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        if shape.action_size == 2:
            add_axes(model)
        super().__init__(model, shape, settings)
        self.refits = settings.schedule.withholds_tasks  # as it is never shown a task's data at once
        if self.experts_settings.bytes:
            raise UserError(
                "experts.bytes would give two tasks one expert, and so one's image axes. Leave it out."
            )

    def begin_task(self, task: TrainingTask) -> None:
        returns, axes = self.is_returning(task), axes_of(self.model)
        super().begin_task(task)
        if returns or (axes and (axes.fit(() if self.refits else task.evenly(FITTED_CLIPS)) or self.refits)):
            return
        note(f"{task.name} has no two actions that move its picture, so it is learned with no image axes.")

    def can_record_step(self, step: int) -> bool:
        return not self.refits and super().can_record_step(step)

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        axes = axes_of(self.model)
        if axes and self.refits:
            axes.fit([real], anew=False)
        for clips in super().batches(real, step):
            # A robot's state and its other cameras would not fit a turned frame.
            yield axes.turned(clips) if axes and not clips.sensors else clips


class FreshTransfer(Transfer, Fresh):
    """It has the axes and the symmetries and carries nothing over, so it shows what those alone are worth."""

    pure, takes_returns, stacks = True, True, False
    recordable_hooks = True

"""A fresh model for each task: the reference with no transfer and no forgetting."""

from copy import deepcopy

from cplvid.config.forecasting import ForecastingSettings
from cplvid.data.clips import ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.experts.strategy import Experts


class Fresh(Experts):
    """Each expert starts from the weights that the first one started from."""

    pure, takes_returns, stacks = True, True, False
    recordable_hooks = True

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self._untrained = deepcopy(model.state_dict())  # not saved, as the run's seed gives it again

    def begin_task(self, task: TrainingTask) -> None:
        returns = self.is_returning(task)
        super().begin_task(task)
        if not returns:
            self.model.load_state_dict(self._untrained)

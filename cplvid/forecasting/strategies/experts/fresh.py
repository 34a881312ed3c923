"""A fresh model for each task: the reference with no transfer and no forgetting."""

from copy import deepcopy

from cplvid.config.forecasting import ForecastingSettings
from cplvid.data.clips import ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.experts.strategy import Experts
from cplvid.nn.frozen import Frozen


class Fresh(Experts):
    """Each expert starts from the weights that the first one started from."""

    pure, takes_returns, stacks = True, True, False
    recordable_hooks = True

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        # Random weights are not saved, as the run's seed gives them again.
        self.initial = Frozen(model) if settings.starts_trained else None
        self._untrained = {} if self.initial else deepcopy(model.state_dict())

    def begin_task(self, task: TrainingTask) -> None:
        returns = self.is_returning(task)
        super().begin_task(task)
        if not returns:
            self.model.load_state_dict(self.initial.network.state_dict() if self.initial else self._untrained)

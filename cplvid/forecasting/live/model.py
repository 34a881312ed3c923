"""A live learner's strategy as a `TrainedModel`, which forecasts, plans and exports."""

import os
from pathlib import Path

from cplvid.config.validation import change_settings
from cplvid.core.device import describe
from cplvid.forecasting.live.buffer import LIVE
from cplvid.forecasting.live.inputs import Inputs
from cplvid.forecasting.live.training import LiveTraining
from cplvid.forecasting.prediction.trained import TrainedModel
from cplvid.forecasting.sharing.describing import describe_run
from cplvid.forecasting.sharing.folder import Exported
from cplvid.records.run import DataRecord, RunFolder, RunRecord

NO_SCORES = RunFolder(Path(os.devnull))


class LiveModel(TrainedModel):
    """It shares the learner's weights, and so follows them as they learn."""

    def __init__(self, inputs: Inputs, training: LiveTraining) -> None:
        self.inputs, self.training, self.device = inputs, training, training.device
        self.describe()

    def describe(self) -> None:
        """Take the tasks found so far, and for the card, their mean number of steps."""
        inputs, training = self.inputs, self.training
        (label, _, method, settings, options), labels = training.setup, training.labels
        scales = dict.fromkeys(labels, inputs.scale) if inputs.scale else {}
        data = DataRecord(
            name=LIVE, folder="", fingerprint="none", tasks=labels, shape=inputs.shape, action_scales=scales
        )
        # An export names no path of this machine.
        keys = {"training.steps": max(1, training.steps // len(labels)), "init": settings.init and "given"}
        record = RunRecord(
            recipe=LIVE,
            method=label,
            seed=options.seed,
            settings=change_settings(settings, keys),
            data=data,
            hardware=describe(self.device),
        )
        config = describe_run(NO_SCORES, record, method, len(labels), labels, inputs.framing)
        self._take(Exported(config, method, settings, training.strategy))

    def _files(self) -> dict[str, bytes]:
        self.describe()
        return super()._files()

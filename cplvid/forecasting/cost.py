"""What a forecast costs, by torch's count of its matrix products and convolutions."""

import warnings

import torch
from torch.utils.flop_counter import FlopCounterMode

from cplvid.data.clips import Clips
from cplvid.forecasting.evaluator import Evaluator
from cplvid.nn.convolution import direct_convolutions


def forecast_flops(evaluator: Evaluator, clip: Clips, true_task: str) -> float:
    """Count all that scoring one clip runs but the metrics: task inference, adaptation and every sample."""
    # The figure must not depend on the device, and the counter cannot see into oneDNN's and cuDNN's LSTMs.
    with (
        direct_convolutions(),
        warnings.catch_warnings(action="ignore"),
        torch.backends.mkldnn.flags(enabled=False),
        torch.backends.cudnn.flags(enabled=False),
        FlopCounterMode(display=False) as counter,
    ):
        # Its hooks only share the count among modules, and fail on a view of a weight with autograd off.
        counter.mod_tracker.__exit__()
        belief = evaluator.infer(clip, true_task)
        if belief.weights is not None:  # an expert with no weight is skipped, but another clip may need it
            belief = belief._replace(weights=torch.full_like(belief.weights, 1 / len(belief.weights)))
        evaluator.forecast_under(belief, clip)
    return counter.get_total_flops()

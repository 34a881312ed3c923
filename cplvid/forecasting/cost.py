"""What a forecast costs, by torch's count of its matrix products and convolutions."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from cplvid.data.clips import Clips
from cplvid.forecasting.evaluator import Evaluator
from cplvid.forecasting.training.flops import countable


def forecast_flops(evaluator: Evaluator, clip: Clips, true_task: str) -> float:
    """Count all that scoring one clip runs but the metrics: task inference, adaptation and every sample."""
    with countable(), FlopCounterMode(display=False) as counter:
        # Its hooks only share the count among modules, and fail on a view of a weight with autograd off.
        counter.mod_tracker.__exit__()
        belief = evaluator.infer(clip, true_task)
        if belief.weights is not None:  # an expert with no weight is skipped, but another clip may need it
            weights, shortlist = belief.weights, evaluator.predictor.settings.evaluation.shortlist
            most = weights.topk(min(len(weights), shortlist or len(weights)), dim=0).indices
            belief = belief._replace(weights=torch.zeros_like(weights).scatter(0, most, 1 / len(most)))
        evaluator.forecast_under(belief, clip)
    return counter.get_total_flops()

"""What a forecast costs, by torch's count of its matrix products and convolutions."""

import torch

from cplvid.data.clips import Clips
from cplvid.forecasting.evaluator import Evaluator
from cplvid.nn.flop_counter import counting_flops


def forecast_flops(evaluator: Evaluator, clip: Clips, true_task: str) -> float:
    """Count all that scoring one clip runs but the metrics: task inference, adaptation and every sample."""
    with counting_flops() as counter:
        belief = evaluator.infer(clip, true_task)
        if belief.weights is not None:  # an expert with no weight is skipped, but another clip may need it
            weights, shortlist = belief.weights, evaluator.predictor.settings.evaluation.shortlist
            most = weights.topk(min(len(weights), shortlist or len(weights)), dim=0).indices
            belief = belief._replace(weights=torch.zeros_like(weights).scatter(0, most, 1 / len(most)))
        evaluator.forecast_under(belief, clip)
    return counter.get_total_flops()

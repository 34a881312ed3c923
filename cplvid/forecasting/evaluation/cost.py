"""What a method costs: the FLOPs of a step and of a forecast, and the bytes that count as kept."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cplvid.data.clips import Clips
from cplvid.data.streams import TrainingTask, sample_clips
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.forecasting.models.base import Rollout
from cplvid.forecasting.strategies.base import Strategy, overrides
from cplvid.forecasting.training.flop_counter import counting_flops

CLIPS = 2  # BatchNorm can train on no fewer
STEPS = 12  # a multiple of the usual replay periods: 2, 3, 4 and 6 steps


def step_flops(strategy: Strategy, task: TrainingTask, steps: int, device: torch.device) -> float:
    """Return the mean cost of a step for each real clip, with all that the strategy adds to it."""
    real, total = sample_clips([task], CLIPS).to(device), 0.0
    passes: dict[tuple[type, torch.Size], float] = {}
    if overrides(type(strategy), "after_step"):
        # Take one uncounted step, since a reservoir is empty only in a run's very first step.
        for batch in strategy.train().batches(real, 0):
            pass_flops(strategy, batch)
            with torch.no_grad():
                strategy.after_step(batch, 0.5)
    for step in range(counted := min(steps, STEPS)):
        with counting_flops() as making:
            batches = list(strategy.train().batches(real, step))
        total += making.get_total_flops()
        for batch in batches:
            if (kind := (type(batch), batch.frames.shape)) not in passes:
                passes[kind] = pass_flops(strategy, batch)
            total += passes[kind]
    return total / counted / CLIPS


def pass_flops(strategy: Strategy, clips: Clips) -> float:
    with counting_flops() as counter:
        torch.stack(list(strategy(clips, 0.5).values())).sum().backward()
        strategy.after_backward(clips, 0.5)
    return counter.get_total_flops()


def forecast_flops(evaluator: Evaluator, clip: Clips, true_task: str) -> float:
    """Count the FLOPs of forecasting one clip: task inference, adaptation and every sample."""
    with counting_flops() as counter:
        belief = evaluator.infer(clip, true_task)
        if belief.weights is not None:  # an expert with no weight is skipped, but another clip may need it
            weights, shortlist = belief.weights, evaluator.predictor.settings.evaluation.shortlist
            most = weights.topk(min(len(weights), shortlist or len(weights)), dim=0).indices
            belief = belief._replace(weights=torch.zeros_like(weights).scatter(0, most, 1 / len(most)))
        evaluator.forecast_under(belief, clip)
    return counter.get_total_flops()


def filled_bytes(model: nn.Module, as_built: dict[str, Tensor]) -> int:
    """Count the buffers that training has changed, such as a bank of clips, but no running statistics."""
    return sum(
        as_built[name].nbytes
        for name, buffer in model.named_buffers()
        if name in as_built
        and not hasattr(model.get_submodule(name.rpartition(".")[0]), "track_running_stats")
        and not buffer.cpu().equal(as_built[name])
    )


def reserved_bytes(strategy: Strategy, single_task: dict[str, Tensor], clip: Clips, tasks: int) -> int:
    """Count the heads, and the rows of tables, that a model has from the start but only later tasks use."""
    model, context = strategy.model.eval(), clip.split(strategy.shape.context)[0]
    weights = {
        name: weight.detach().requires_grad_()
        for name, weight in model.named_parameters()
        if weight.is_floating_point() and name in single_task and single_task[name].shape == weight.shape
    }

    def with_weights(*inputs: object, **sensors: Tensor) -> Rollout:
        return functional_call(model, weights, inputs, sensors)

    def used_under(task: int) -> list[Tensor]:
        inputs = context, torch.full_like(clip.task, task), 1, clip.noise
        with torch.backends.cudnn.flags(enabled=False):  # its LSTM has a gradient only in training
            total = strategy.run_model(with_weights, *inputs).frames.square().nansum()
            gradients = torch.autograd.grad(total, list(weights.values()), materialize_grads=True)
        return [gradient.to_dense() != 0 for gradient in gradients]

    first, later = used_under(0), [torch.zeros_like(one, dtype=torch.bool) for one in weights.values()]
    for task in range(1, tasks):
        later = [so_far | used for so_far, used in zip(later, used_under(task), strict=True)]
    return sum(
        weight.itemsize * (int(theirs.sum()) if own.any() else weight.numel())
        for weight, own, theirs in zip(weights.values(), first, later, strict=True)
        if theirs.any() and not (own & theirs).any()
    )

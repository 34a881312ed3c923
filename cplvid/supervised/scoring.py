"""Scoring a solver with the task given and inferred, and mapping what it predicts on the toy problems."""

import math

import torch
from torch import Tensor

from cplvid.core.errors import Diverged
from cplvid.posterior.uncertainty import entropy, mean_softmax
from cplvid.records.examples import Maps
from cplvid.supervised.problems import Points, Problem
from cplvid.supervised.solver import Solver

EXAMPLES_AT_ONCE = 100  # a ResNet-32's activations then fit in a CPU's cache, which is a third quicker
LINE, PLANE = torch.linspace(-5, 5, 201), torch.linspace(-8, 8, 65)


@torch.no_grad()
def outputs_of(solver: Solver, inputs: Tensor, seen: int, seed: int) -> Tensor:
    parts = [solver.eval().outputs(part, seen, seed).cpu() for part in inputs.split(EXAMPLES_AT_ONCE)]
    if not (outputs := torch.cat(parts, dim=2)).isfinite().all():
        raise Diverged("Some predictions are not numbers. Lower the method's learning_rate.")
    return outputs


def task_scores(solver: Solver, points: Points, task: int, seen: int, seed: int) -> dict[str, float]:
    """Return accuracies in percent, where a right answer names the task too; or a regression's RMSE."""
    outputs, targets = outputs_of(solver, points.inputs, seen, seed), points.targets.cpu()
    by_sample = outputs.transpose(0, 1)
    answers = mean_softmax(by_sample).argmax(-1) if solver.classifies else by_sample.mean(0)[..., 0]

    def score(chosen: Tensor) -> float:
        answer = answers.gather(0, chosen[None])[0]
        if solver.classifies:
            return 100 * int(((chosen == task) & (answer == targets)).sum()) / len(targets)
        return float((answer - targets).square().mean().sqrt())

    chosen = {criterion: solver.infer_task(outputs, criterion) for criterion in solver.criteria}
    ranked = chosen[solver.criteria[0]]
    given, guesses = score(torch.full_like(ranked, task)), solver.classifies and "none" in chosen
    return {
        "examples": len(points),
        "tinfer": given / seen if guesses else score(ranked),  # the expected score of a random task
        "tgiven": given if solver.takes_task else math.nan,
        "task_accuracy": math.nan if "none" in chosen else float((ranked == task).double().mean()),
        **{f"tinfer_by_{name}": score(tasks) for name, tasks in chosen.items() if len(chosen) > 1},
    }


def maps(solver: Solver, problem: Problem, seed: int, device: torch.device) -> Maps:
    axis = PLANE if problem.classifies else LINE
    grid = torch.cartesian_prod(axis, axis) if problem.classifies else axis[:, None]
    outputs = outputs_of(solver, grid.to(device), len(problem.tasks), seed)
    by_sample = outputs.transpose(0, 1)
    if problem.classifies:
        mean, uncertainty = mean_softmax(by_sample)[..., 1], entropy(by_sample)
    else:
        mean, uncertainty = by_sample.mean(0)[..., 0], by_sample.std(0, correction=0)[..., 0]
    return Maps(
        problem.tasks,
        axis.numpy(),
        torch.stack([points.inputs for points in problem.training]).numpy(),
        torch.stack([points.targets for points in problem.training]).float().numpy(),
        mean.half().numpy(),
        uncertainty.half().numpy(),
        solver.infer_task(outputs, solver.criteria[0]).to(torch.uint8).numpy(),
    )

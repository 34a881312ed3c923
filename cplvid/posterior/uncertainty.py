"""Task inference: the least uncertain task is chosen. Each criterion maps outputs (K, B, ...) to (B,)."""

import torch
from torch import Tensor


def softmax(logits: Tensor) -> Tensor:
    if logits.shape[-1] < 2:
        raise ValueError("This criterion takes a logit for each class. For one output, use spread.")
    # In single precision, several tasks' probabilities often round to 1, and would tie.
    return logits.cpu().double().softmax(-1)


def mean_softmax(logits: Tensor) -> Tensor:
    return softmax(logits).mean(0)


def entropy(logits: Tensor) -> Tensor:
    return torch.special.entr(mean_softmax(logits)).sum(-1)


def confidence(logits: Tensor) -> Tensor:
    """Return 1 minus the largest probability, as a sum of the others so that it keeps its precision."""
    return mean_softmax(logits).sort().values[..., :-1].sum(-1)


def agreement(logits: Tensor) -> Tensor:
    """Return how far the samples' probabilities differ."""
    return spread(softmax(logits))


def spread(predictions: Tensor) -> Tensor:
    """Return the standard deviation across samples, as a mean over an example's outputs."""
    if len(predictions) < 2:
        raise ValueError("A spread takes two weight samples or more, and a Dirac posterior has one.")
    return predictions.std(0).reshape(predictions.shape[1], -1).mean(1)


CRITERIA = {"entropy": entropy, "confidence": confidence, "agreement": agreement, "spread": spread}


def least_uncertain(outputs: Tensor, criterion: str = "entropy", together: int = 1) -> Tensor:
    """Return each example's task (B,), from outputs (tasks, K, B, ...).

    Batch-wise inference gives one task to every `together` examples in a row, which must share it.
    """
    if criterion not in CRITERIA:
        raise ValueError(f"There is no criterion '{criterion}'. Choose from {', '.join(CRITERIA)}.")
    uncertainty = torch.stack([CRITERIA[criterion](of_task) for of_task in outputs]).cpu()
    batch = torch.arange(uncertainty.shape[1]) // together
    totals = torch.zeros_like(uncertainty).index_add(1, batch, uncertainty)
    return totals.argmin(0)[batch].to(outputs.device)

"""The spectral Stein gradient estimator (Shi et al., 2018): a distribution's score from its samples."""

import math

import torch
from torch import Tensor


@torch.no_grad()
def stein_score(
    samples: Tensor, at: Tensor | None = None, width: float | None = None, share: float = 0.99
) -> Tensor:
    """Estimate the gradient of the log density of `samples` (M, D), at those or at other points (N, D).

    The RBF kernel's `width` is by default the median distance between samples. The eigenfunctions kept
    are the fewest whose eigenvalues make up `share` of the sum.
    """
    count, centre = len(samples), samples.mean(0)
    samples = samples - centre  # cdist uses products, which lose precision far from the origin
    distances = torch.cdist(samples, samples)
    width = width or float(distances[tuple(torch.triu_indices(count, count, 1))].median())

    def kernel(distances: Tensor) -> Tensor:
        return (-(distances / width).square() / 2).exp()

    gram = kernel(distances)
    values, vectors = (one.flip(-1).to(gram) for one in torch.linalg.eigh(gram.cpu().double()))
    kept = values.cumsum(0) - values < share * count
    to_psi = math.sqrt(count) * vectors[:, kept] / values[kept]  # psi(x) = k(x, samples) @ to_psi
    kernel_gradients = (gram.sum(1, keepdim=True) * samples - gram @ samples) / (count * width**2)
    coefficients = -to_psi.T @ kernel_gradients
    return (gram if at is None else kernel(torch.cdist(at - centre, samples))) @ to_psi @ coefficients

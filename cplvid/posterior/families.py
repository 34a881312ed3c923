"""Three families of posteriors over a vector of weights. `raw` is the hypernetwork's output for one task."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from cplvid.config.posterior import PosteriorSettings
from cplvid.core.noise import Noise
from cplvid.posterior.hypernetwork import ChunkedMLP
from cplvid.posterior.stein import stein_score
from cplvid.posterior.target import Target

Draws = Generator | Noise | None  # a `Noise` has one key


class Normal(NamedTuple):
    mean: Tensor
    std: Tensor


def forward_kl(old: Normal, current: Normal) -> Tensor:
    """Return KL(old || current). Each divergence is summed over the last dimension."""
    ratio = old.std / current.std
    distance = (old.mean - current.mean) / current.std
    return ((ratio.square() - 1 + distance.square()) / 2 - ratio.log()).sum(-1)


def reverse_kl(old: Normal, current: Normal) -> Tensor:
    return forward_kl(current, old)


def wasserstein(old: Normal, current: Normal) -> Tensor:
    """Return the squared 2-Wasserstein distance."""
    return ((old.mean - current.mean).square() + (old.std - current.std).square()).sum(-1)


DIVERGENCES = {"forward_kl": forward_kl, "reverse_kl": reverse_kl, "wasserstein": wasserstein}


class Dirac(nn.Module):
    """One point: `raw` is how far the weights lie from `origin`. The other families extend it."""

    stochastic = False
    origin: Tensor

    def __init__(self, origin: Tensor, settings: PosteriorSettings) -> None:
        super().__init__()
        self.settings, self.size = settings, len(origin)  # of `raw`
        self.register_buffer("origin", origin)

    def centre(self, raw: Tensor) -> Tensor:
        """Return the weights at zero noise."""
        return self.origin + raw

    def sample(self, raw: Tensor, count: int, generator: Draws = None) -> Tensor:
        """Return `count` vectors of weights, or one where all would be alike. Shape (K, weights)."""
        return self.centre(raw)[None]

    def kl(self, raw: Tensor, prior: Tensor | None = None, generator: Draws = None) -> Tensor:
        """Return KL(posterior || prior). The prior is N(0, I), or the posterior whose `raw` is `prior`."""
        return raw.new_zeros(())

    def distance(self, old: Tensor, current: Tensor) -> Tensor:
        """Return the meta-regulariser's D for each task's `raw`. Shape (tasks,)."""
        return (current - old).square().sum(-1)

    def noise(self, count: int, size: int, generator: Draws) -> Tensor:
        if isinstance(generator, Noise):
            return generator.normal(f"{count} of {size}", count, size)[0].to(self.origin)
        device = generator.device if generator else self.origin.device
        return torch.randn(count, size, generator=generator, device=device).to(self.origin)


class Explicit(Dirac):
    """A diagonal Gaussian: `raw` is its mean's change, then rho."""

    stochastic = True

    def __init__(self, origin: Tensor, settings: PosteriorSettings) -> None:
        super().__init__(origin, settings)
        self.size = 2 * len(origin)
        self.rho_shift = math.log(math.expm1(settings.initial_std))  # -2.5 by default

    def normal(self, raw: Tensor) -> Normal:
        change, rho = raw.chunk(2, dim=-1)
        return Normal(self.origin + change, F.softplus(rho + self.rho_shift))

    def centre(self, raw: Tensor) -> Tensor:
        return self.normal(raw).mean

    def sample(self, raw: Tensor, count: int, generator: Draws = None) -> Tensor:
        mean, std = self.normal(raw)
        return mean + std * self.noise(count, len(mean), generator)

    def kl(self, raw: Tensor, prior: Tensor | None = None, generator: Draws = None) -> Tensor:
        standard = Normal(raw.new_zeros(()), raw.new_ones(()))
        return forward_kl(self.normal(raw), standard if prior is None else self.normal(prior))

    def distance(self, old: Tensor, current: Tensor) -> Tensor:
        if self.settings.divergence == "l2":
            return super().distance(old, current)
        return DIVERGENCES[self.settings.divergence](self.normal(old), self.normal(current))


class Implicit(Dirac):
    """`raw` changes the weights of a second network, which maps noise z to weights."""

    stochastic = True

    def __init__(self, origin: Tensor, settings: PosteriorSettings) -> None:
        super().__init__(origin, settings)
        self.maker = ChunkedMLP(
            settings.latent_size, len(origin), settings.generator_hidden, settings.generator_chunk, settings
        )
        last = self.maker.last
        nn.init.normal_(last.weight, std=settings.initial_std / math.sqrt(last.in_features))
        self.target = Target(self.maker)
        self.maker.requires_grad_(False).to(origin)
        self.size = len(self.target.origin(self.maker))

    def weights_from_noise(self, raw: Tensor, z: Tensor) -> Tensor:
        return self.origin + self.target(self.maker, self.target.origin(self.maker) + raw, 0, z)

    def centre(self, raw: Tensor) -> Tensor:
        return self.weights_from_noise(raw, raw.new_zeros(1, self.settings.latent_size))[0]

    def sample(self, raw: Tensor, count: int, generator: Draws = None) -> Tensor:
        weights = self.weights_from_noise(raw, self.noise(count, self.settings.latent_size, generator))
        return weights + self.settings.output_noise * self.noise(count, len(self.origin), generator)

    def kl(self, raw: Tensor, prior: Tensor | None = None, generator: Draws = None) -> Tensor:
        """There is no density, so this has the KL's estimated gradient, but not its value."""
        count, kernel = self.settings.stein_samples, (self.settings.stein_width, self.settings.stein_share)
        weights = self.sample(raw, count, generator)
        prior_score = -weights.detach()
        if prior is not None:
            prior_score = stein_score(self.sample(prior, count, generator), weights, *kernel)
        return ((stein_score(weights, None, *kernel) - prior_score) * weights).sum(1).mean()


FAMILIES = {"dirac": Dirac, "explicit": Explicit, "implicit": Implicit}

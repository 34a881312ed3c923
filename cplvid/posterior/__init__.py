"""Posterior meta-replay (Henning, Cervera et al., 2021), for any network."""

from cplvid.config.posterior import PosteriorSettings
from cplvid.posterior.coresets import Coreset, coreset_losses
from cplvid.posterior.meta import MetaPosterior
from cplvid.posterior.network import PosteriorNetwork
from cplvid.posterior.stein import stein_score
from cplvid.posterior.uncertainty import CRITERIA, least_uncertain

__all__ = [
    "CRITERIA",
    "Coreset",
    "MetaPosterior",
    "PosteriorNetwork",
    "PosteriorSettings",
    "coreset_losses",
    "least_uncertain",
    "stein_score",
]

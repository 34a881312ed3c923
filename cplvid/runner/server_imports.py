"""All that a worker needs, which the server imports once for all of them."""

from cplvid.core.command import preload

preload("cplvid.experiment", "torch._dynamo")  # torch's optimisers import the second

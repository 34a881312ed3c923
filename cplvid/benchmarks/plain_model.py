"""Where `plain_twin` was first released."""

from cplvid.speed.reference import plain_twin

__all__ = ["plain_twin"]

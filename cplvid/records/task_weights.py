"""The weights that each task added to the built-in networks, as they were at format 8 of `run.json`."""

from typing import Any

Keys = dict[str, Any]


def in_mixture(own: Keys, pixels: int) -> int:
    task_map = pixels if own["latent_input"] == "patches" else 8 * 8
    return task_map + (own["hidden"] * own["kernel"] ** 2 if own["conditioning"] == "tiled" else 2 * 64)


def in_action_flow(own: Keys, pixels: int, channels: int, actions: int) -> int:
    hidden, code, fields = own["hidden"], own["code_size"], own["fields"]
    scene = pixels // 16 * hidden
    motion = (5 * actions + 4) * code + (2 * actions + 1 + 2 * code) * (fields + 6)
    renderer = hidden * (fields * (3 + channels) + 1) + code * pixels // 8 + channels * pixels
    return scene + motion + renderer + own["refiner"] * (2 * code + 3 + 2 * channels)


def in_dreamer(own: Keys) -> int:
    """A scale and a shift for each channel."""
    vision = 14 * own["depth"] + 48 if own["vision"] == "patches" else 54 * own["depth"] + 3
    heads = sum(own[f"{head}_layers"] > 0 for head in ("reward", "actor", "critic"))
    return 2 * (vision + 3 * own["hidden"] + heads * own["units"])


def in_generator(own: Keys, pixels: int) -> int:
    features = own["widths"][-1] * pixels // (own["patch"] * 2 ** len(own["widths"])) ** 2
    return (3 if own["backdrop"] else 1) * pixels + 2 * own["latent_size"] + features

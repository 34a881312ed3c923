"""A decode and a render, each in a worker, since a driver or a codec that fails may crash its process."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np

from cplvid.control.envs.suites import make_env
from cplvid.core.errors import UnusableFile
from cplvid.diagnosis.findings import Finding
from cplvid.envs import simulators
from cplvid.envs.suites import SUITES
from cplvid.ingest.video.footage import read_video
from cplvid.ingest.workers import outcomes, within

SIZE, FRAMES, SECONDS = 32, 10, 120


def in_a_worker(name: str, check: Callable[[], tuple[bool, str]]) -> Iterator[Finding]:
    [outcome] = outcomes([partial(within, SECONDS, check)], workers=1)
    if isinstance(outcome, UnusableFile):
        yield Finding(name, "FAILED", "its process crashed or hung, or could not read its own file")
    else:
        yield Finding(name, "ok" if outcome[0] else "FAILED", outcome[1])


def decoding(folder: Path) -> Iterator[Finding]:
    return in_a_worker("decoding", partial(decode, folder / "colours.mp4"))


def decode(path: Path) -> tuple[bool, str]:
    colours = np.array([(20 * frame, 200 - 15 * frame, 90) for frame in range(FRAMES)], np.uint8)
    frames = np.tile(colours[:, None, None], (1, SIZE, SIZE, 1))
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate=10, width=SIZE, height=SIZE, options={"crf": "10"})
        for frame in (*(av.VideoFrame.from_ndarray(one, "rgb24") for one in frames), None):
            container.mux(stream.encode(frame))
    decoded = read_video(path, grey=False, antialias=True, size=SIZE)
    error = np.abs(decoded.astype(int) - frames).max()
    return error <= 6, f"{len(decoded)} frames of H.264 came back within {error} levels of 255"


def rendering(suite: str) -> Iterator[Finding]:
    name = f"rendering {suite}"
    if SUITES[suite].packages and not simulators.installed():
        return iter([Finding(name, "skipped", "the extra `control` is not installed")])
    return in_a_worker(name, partial(render, suite))


def render(suite: str) -> tuple[bool, str]:
    with make_env(suite, task := SUITES[suite].stream[0]) as environment:
        frame, _ = environment.reset(seed=0)
    colours = len(np.unique(frame.reshape(-1, 3), axis=0))
    return colours > 2, f"a frame of {task} has {colours} colours"

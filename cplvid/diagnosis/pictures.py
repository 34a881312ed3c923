"""A decode and a render. Each returns whether it went well, and what it found."""

from pathlib import Path

import av
import numpy as np

from cplvid.control.envs.suites import make_env
from cplvid.envs.suites import SUITES
from cplvid.ingest.video.footage import read_video

SIZE, FRAMES = 32, 10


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


def render(suite: str) -> tuple[bool, str]:
    with make_env(suite, task := SUITES[suite].stream[0]) as environment:
        frame, _ = environment.reset(seed=0)
    colours = len(np.unique(frame.reshape(-1, 3), axis=0))
    return colours > 2, f"a frame of {task} has {colours} colours"

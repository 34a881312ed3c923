"""Videos and image folders whose frames say which they are."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from cplvid.data.manifest import Framing
from cplvid.ingest.video.footage import each_frame

CODECS = {".mp4": "h264", ".mov": "h264", ".avi": "mpeg4", ".webm": "libvpx"}
STEP = 4  # grey levels from one frame to the next


def counting(frames=12, height=48, width=64):
    levels = (STEP * np.arange(frames) % 256).astype(np.uint8)
    return np.broadcast_to(levels[:, None, None, None], (frames, height, width, 3)).copy()


def numbers_of(frames):
    return np.round(np.median(frames, axis=(1, 2, 3)) / STEP).astype(int).tolist()


def write_video(path, frames, rate=25, times=None, rotation=0, mirrored=False, pixel_aspect=1):
    """A path with no suffix becomes a folder of frame1.png and so on. `times` counts in 1 / rate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix.lower()
    if not suffix:
        path.mkdir(exist_ok=True)
        for number, frame in enumerate(frames, 1):
            Image.fromarray(frame).save(path / f"frame{number}.png")
    elif suffix == ".gif":
        first, *rest = map(Image.fromarray, frames)
        first.save(path, save_all=True, append_images=rest, duration=1000 // rate)
    else:
        options = {"movflags": "faststart"} if CODECS[suffix] == "h264" else {}
        with av.open(str(path), "w", suffix[1:], options=options) as container:
            stream = container.add_stream(CODECS[suffix], rate, {"qmin": "1", "qmax": "4", "crf": "4"})
            stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
            stream.set_display_rotation(rotation, hflip=mirrored)
            stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
            for time, pixels in zip(times or range(len(frames)), frames, strict=True):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
                frame.pts, frame.time_base = time, 1 / Fraction(rate)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return path


def encode(path, frames, codec, layout, given="rgb24", options=None, **tags):
    """Write arrays of the pixel format `given` as `layout`, at 30 frames a second, with colour tags."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30, options or {})
        frames = [av.VideoFrame.from_ndarray(np.ascontiguousarray(one), given) for one in frames]
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = frames[0].height, frames[0].width, layout
        for tag, value in tags.items():
            for tagged in (context, *(frames if given == layout else ())):
                setattr(tagged, tag, value)
        for frame in (*frames, None):
            container.mux(stream.encode(frame))
    return path


def frames_and_losses(path, rows=None, **framing):
    losses = set()
    frames = each_frame(path, Framing(**{"size": 16} | framing), losses, rows)
    return np.stack([one for one in frames if one is not None]), losses


def own_videos(root, tasks=("first", "second"), videos=3, frames=12, actions=0):
    for task in tasks:
        for number in range(videos):
            path = write_video(root / task / f"clip {number}.mp4", counting(frames))
            if actions:
                np.save(path.with_suffix(".npy"), np.random.default_rng(number).random((frames - 1, actions)))
    return root

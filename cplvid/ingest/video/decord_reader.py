"""decord as the decoder. PyAV still reads the timestamps and tags, and the first frame as a check.

It is not the default, since it reads a cut or damaged AVI with no error. PyAV finds a file that is cut short,
but damage inside a frame may go unnoticed, and so may transparency after the first frame. The two decoders
give the same fingerprint on the 27 KTH videos that were tried.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.manifest import Decoder
from cplvid.ingest.video.container import Video
from cplvid.ingest.video.decoding import first_frame, read_stamps
from cplvid.ingest.video.orientation import is_mirrored, upright
from cplvid.ingest.video.pixels import ALPHA, RGB, Conversion, bits_of, needs_colour_conversion

ADVICE = "Leave out --decoder decord"
TOLERANCE = 3  # mean levels by which two builds of FFmpeg may differ


def require(decoder: Decoder) -> None:
    if decoder == "decord" and not find_spec("decord"):
        raise UserError("--decoder decord needs the extra `decord`. In a clone: pip install '.[decord]'")


@contextmanager
def on_disk(video: Video) -> Iterator[Path]:
    """decord crashes on a cut file in memory, and reads some relative names as protocols."""
    if isinstance(video, Path):
        yield video.absolute()
        return
    with TemporaryDirectory() as folder:
        with (path := Path(folder, "video")).open("wb") as file:
            shutil.copyfileobj(video, file)
        yield path


def pictures(video: Video, convert: Conversion) -> Iterator[RGB]:
    """Yield each stored frame, upright."""
    require("decord")
    import decord

    with on_disk(video) as path:
        stamps, first = read_stamps(path), first_frame(path, convert.losses)
        if bits_of(first) > 8 or needs_colour_conversion(first) or is_mirrored(first):
            raise UnusableFile(f"decord cannot convert deep, HDR, wide-gamut or mirrored video. {ADVICE}")
        expected = upright(first, convert)
        if ALPHA in convert.losses:
            raise UnusableFile(f"decord cannot tell whether transparency holds the picture. {ADVICE}")
        height, width, _ = expected.shape
        try:
            # By default it puts a copy of another frame in place of one that it cannot decode.
            reader = decord.VideoReader(str(path), num_threads=1, fault_tol=1e-9)
            if len(reader) != len(stamps.times):
                raise UnusableFile(
                    f"decord finds {len(reader)} frames where {len(stamps.times)} play. {ADVICE}"
                )
            for number in range(len(reader)):
                stored = reader.next().asnumpy()
                if stored.shape[:2] != (height, width):
                    raise UnusableFile(f"decord gives its frames another size than a player does. {ADVICE}")
                # At some widths, decord2 counts the padding of a row as more channels.
                rgb = stored.reshape(height, -1)[:, : 3 * width].reshape(height, width, 3)
                if not number and abs(rgb.astype(np.int16) - expected).mean() > TOLERANCE:
                    raise UnusableFile(f"decord shows other pixels than a player does. {ADVICE}")
                yield rgb
        except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, StopIteration) as error:
            raise UnusableFile("it is damaged, or decord cannot decode it") from error

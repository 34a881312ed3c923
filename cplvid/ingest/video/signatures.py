"""What a video file's own bytes say, where FFmpeg would give no cause or a false one."""

from os import SEEK_CUR
from typing import IO

from cplvid.core.errors import UnusableFile

TS_PACKET = 188  # bytes, of which the first is G
OTHER_FORMS = {
    b"FLV\1": "Flash video",
    b"OggS": "Ogg video",
    b"\0\0\1\xba": "an MPEG program stream",
    b"\x30\x26\xb2\x75": "Windows Media video",
}


def check_form(file: IO[bytes]) -> None:
    """Leave the file at its start."""
    if not (start := file.read(4 * TS_PACKET)):
        raise UnusableFile("it is empty")
    if start.startswith(b"GIF8"):
        if not has_gif_end(file):
            raise UnusableFile("it is damaged: the GIF has lost its end")
    elif form := other_form(start):
        raise UnusableFile(f"despite its name it holds {form}, which is not read. Convert it to mp4")
    file.seek(0)


def other_form(start: bytes) -> str:
    """Downloaders and cameras often give these the suffix .mp4."""
    if start[::TS_PACKET] == b"GGGG":
        return "an MPEG transport stream"
    if start.startswith(b"\0\0\0\1") and not start[4:8].isalpha():  # or it is an mp4 box of 64-bit size
        return "a bare H.264 or HEVC stream"
    return OTHER_FORMS.get(start[:4], "")


def has_gif_end(file: IO[bytes]) -> bool:
    """Step over the blocks. The last byte does not tell: a cut may end in `;`, and padding may follow one."""
    file.seek(10)
    skip_palette(file, 2)
    while (mark := file.read(1)) in (b"!", b",", b"\0"):  # some writers end a block twice
        if mark == b"\0":
            continue
        if mark == b",":
            file.seek(8, SEEK_CUR)
            skip_palette(file, 0)
        file.seek(1, SEEK_CUR)
        while size := int.from_bytes(file.read(1)):
            file.seek(size, SEEK_CUR)
    return mark == b";"


def skip_palette(file: IO[bytes], gap: int) -> None:
    """Read the byte that says how large it is, which lies `gap` bytes before it."""
    flags = int.from_bytes(file.read(1))
    file.seek(gap + (6 << (flags & 7) if flags & 0x80 else 0), SEEK_CUR)

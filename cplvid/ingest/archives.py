"""Reading the members of zips and tars into memory, so that no name can lead out of a folder."""

import io
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from gzip import BadGzipFile
from lzma import LZMAError
from pathlib import Path, PurePosixPath
from typing import IO, cast
from zipfile import BadZipFile, ZipFile

from cplvid.core.console import Meter
from cplvid.core.errors import UnusableFile, UserError
from cplvid.ingest import limits

BLOCK = 2**20


def is_stray(path: PurePosixPath) -> bool:
    """Say whether it is hidden, or what macOS adds to folders and archives."""
    return any(part == "__MACOSX" or (part.startswith(".") and part != "..") for part in path.parts)


def too_large(size: int) -> str:
    return f"its {size:,} bytes are over the limit of {limits.MEMBER_BYTES // 2**20} MiB for a member"


@dataclass(frozen=True)
class Entry:
    """A file, or a member of a zip."""

    place: PurePosixPath  # within the source
    file: Path
    member: str | None = None

    def contents(self) -> Path | IO[bytes]:
        if self.member is None:
            return self.file
        with ZipFile(self.file) as archive:
            return io.BytesIO(self.read_from(archive))

    def read_from(self, archive: ZipFile) -> bytes:
        assert self.member
        try:
            with archive.open(self.member) as member:
                if (size := archive.getinfo(self.member).file_size) > limits.MEMBER_BYTES:
                    raise UnusableFile(too_large(size))
                return member.read(limits.MEMBER_BYTES)
        except (BadZipFile, EOFError, RuntimeError, zlib.error) as error:
            raise UnusableFile(f"it cannot be read from {self.file.name}: {error}") from error


def zip_entries(path: Path, place: PurePosixPath) -> list[Entry]:
    try:
        with ZipFile(path) as archive:
            names = sorted(one.filename for one in archive.infolist() if not one.is_dir())
    except BadZipFile as error:
        raise UserError(f"{path} is cut or is no zip. Fetch it again, or move it away.") from error
    entries = [Entry(place / name.replace("\\", "/").lstrip("/"), path, name) for name in names]
    return [entry for entry in entries if not is_stray(entry.place)]


@contextmanager
def explaining_damage(path: Path) -> Iterator[None]:
    """A cut archive always stops the command, because the missing files would change the split."""
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, BadGzipFile, LZMAError) as error:
        raise UserError(f"{path} is no whole tar archive. Fetch it again.") from error


def tar_members(
    path: Path, meter: Meter | None = None
) -> Iterator[tuple[PurePosixPath, Callable[[], bytes]]]:
    """Yield each plain file in one pass, with what reads it until the next is asked for."""
    with explaining_damage(path), path.open("rb") as file, tarfile.open(fileobj=file) as tar:
        for member in tar:
            if meter:
                meter.show("list", "MB", file.tell() // 10**6, path.stat().st_size // 10**6)
            if member.size > limits.MEMBER_BYTES:  # even to step over it, all of it would be inflated
                raise UserError(f"{path} holds {member.name}, and {too_large(member.size)}.")
            if member.isfile() and not is_stray(place := PurePosixPath(member.name)):
                yield place, partial(read_member, path, tar, member)
        while tar.fileobj and tar.fileobj.read(BLOCK):  # gzip checks its checksum only at the end
            pass


def read_member(path: Path, tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    with explaining_damage(path):
        return cast(IO[bytes], tar.extractfile(member)).read()

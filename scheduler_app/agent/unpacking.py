"""Puts a downloaded artifact in its place. Nothing in an archive is trusted."""

import bz2
import gzip
import io
import lzma
import stat
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile
from typing import IO, Any, Literal

from scheduler_app.agent.config import ArtifactLimits
from scheduler_app.agent.confined import Owner, PlaceError, TaskFiles
from scheduler_app.spec.downloads import Download
from scheduler_app.spec.errors import quoted

_CHUNK = 2**20
_LONGEST_LINK = 4_096
_PROGRAM = 0o755  # For a file that brings no mode of its own: it is often the task's command.
_STREAMS: dict[str, Callable[[IO[bytes]], Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_TAR_STREAMS = {"tar.gz": "gz", "tgz": "gz", "tar.bz2": "bz2", "tbz2": "bz2", "tar.xz": "xz", "txz": "xz"}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, OSError, KeyError, RuntimeError)


@dataclass(frozen=True)
class _Entry:
    name: str
    kind: Literal["file", "directory", "link", "other"]
    mode: int
    open: Callable[[], Any]  # A link's content is its target.


class _ShortReads:
    """`tarfile` reads a header's whole stated length at once, which a small download could make gigabytes."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.seek, self.tell, self.seekable = stream, stream.seek, stream.tell, stream.seekable

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 2 * _CHUNK:
            raise tarfile.ReadError
        return self._stream.read(size)


@dataclass
class Unpacker:
    files: TaskFiles
    destination: str
    owner: Owner
    limits: ArtifactLimits
    cancelled: threading.Event
    _size: int = 0

    def unpack(self, file: IO[bytes], download: Download, *, as_file: bool) -> None:
        """Raises ValueError."""
        file.seek(0)
        subject = "its destination"
        try:
            base, written = self.files.locate(self.destination), 0
            for count, entry in enumerate(_entries(file, download), 1):
                if count > self.limits.files or self.cancelled.is_set():
                    raise ValueError(f"it holds more than the limit of {self.limits.files:,} entries")
                if not as_file:
                    subject = f"the entry {quoted(entry.name)}"
                    self._place(entry, base)
                elif entry.kind != "directory":
                    if (written := written + 1) > 1 or entry.kind != "file":
                        raise ValueError('mode is "file", but the archive does not hold just one file')
                    self.files.write(base, self._content(entry), entry.mode, self.owner)
        except PlaceError as error:
            raise ValueError(f"{subject} {error}") from None
        except _DAMAGE:
            raise ValueError(f"it is not a readable {download.archive} archive") from None

    def _place(self, entry: _Entry, base: Sequence[str]) -> None:
        names = [name for name in entry.name.split("/") if name not in ("", ".")]
        if ".." in names or entry.name.startswith("/"):
            raise PlaceError("leads outside the destination")
        if entry.kind == "directory":
            self.files.make_directory((*base, *names), self.owner)
        elif not names:
            raise ValueError('it has no file name; set mode = "file" and a destination')
        elif entry.kind == "file":
            self.files.write((*base, *names), self._content(entry), entry.mode, self.owner)
        elif entry.kind == "link":
            target = entry.open().read(_LONGEST_LINK).decode(errors="surrogateescape")
            if not _stays_inside(target, len(names) - 1):
                raise PlaceError("is a link that leads outside the destination")
            self.files.link((*base, *names), target, self.owner)
        else:
            raise PlaceError("is neither a file, a directory nor a link")

    def _content(self, entry: _Entry) -> Iterator[bytes]:
        try:
            stream = entry.open()
            while chunk := stream.read(_CHUNK):
                self._size += len(chunk)
                if self._size > self.limits.unpacked_size or self.cancelled.is_set():
                    raise ValueError(f"it unpacks to more than the limit of {self.limits.unpacked_size:,} bytes")
                yield chunk
        except OSError:
            raise EOFError from None  # A fault of the archive, not of the disk that is being written.


def _stays_inside(target: str, depth: int) -> bool:
    """`..` may only come first: after a name that is itself a link, it could lead anywhere."""
    names = [name for name in target.split("/") if name not in ("", ".")]
    onward = list(dropwhile(lambda name: name == "..", names))
    return not target.startswith("/") and ".." not in onward and len(names) - len(onward) <= depth


def _entries(file: IO[bytes], download: Download) -> Iterator[_Entry]:
    if download.archive == "zip":
        return _zip_entries(file)
    if download.archive in _TAR_STREAMS:
        return _tar_entries(_STREAMS[_TAR_STREAMS[download.archive]](file))
    if download.archive == "tar":
        return _tar_entries(file)
    opener = _STREAMS.get(download.archive)
    return iter([_Entry(download.name, "file", _PROGRAM, lambda: opener(file) if opener else file)])


def _tar_entries(stream: IO[bytes]) -> Iterator[_Entry]:
    reader: Any = _ShortReads(stream)
    with tarfile.open(fileobj=reader, mode="r:") as archive:
        earlier: dict[str, tarfile.TarInfo] = {}
        for member in archive:
            if member.issym():
                target = member.linkname.encode(errors="surrogateescape")
                yield _Entry(member.name, "link", 0, partial(io.BytesIO, target))
            elif member.isdir():
                yield _Entry(member.name, "directory", 0, io.BytesIO)
            else:
                # A hard link becomes a copy of the entry that it names.
                source = earlier[member.name] = earlier[member.linkname] if member.islnk() else member
                content = partial(archive.extractfile, source)
                yield _Entry(member.name, "file" if source.isfile() else "other", member.mode & 0o777, content)


def _zip_entries(file: IO[bytes]) -> Iterator[_Entry]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            mode, content = member.external_attr >> 16, partial(archive.open, member)
            if member.is_dir():
                yield _Entry(member.filename, "directory", 0, content)
            else:
                yield _Entry(member.filename, "link" if stat.S_ISLNK(mode) else "file", mode & 0o777 or 0o644, content)

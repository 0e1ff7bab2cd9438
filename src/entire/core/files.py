"""Files that only their owner can read, writes that outlast a power cut, and paths as users give them."""

import os
import sqlite3
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from entire.core.errors import StorageError

FILE_MODE, FOLDER_MODE = 0o600, 0o700
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def owners_alone(name: str | os.PathLike[str], flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(name, flags, FILE_MODE)


def create_empty(path: Path) -> None:
    """For SQLite, which would follow the umask. It gives its log and index the mode of their database.

    A file that exists is not opened, since closing it would end this process's locks on it.
    """
    with suppress(FileExistsError):
        path.touch(FILE_MODE, exist_ok=False)


def make_folder(folder: Path) -> None:
    """Any missing parents are ordinary folders."""
    missing = [place for place in (folder, *folder.parents) if not place.exists()]
    folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    for place in missing:
        sync_folder(place.parent)


def keep_private(folder: Path, own: Sequence[str]) -> None:
    """Shut others out of the files that match the patterns `own`, and out of the folder if it holds nothing else.

    A subfolder that holds anything else is the user's, and stays as it is with all in it.
    """
    ours = {path for pattern in own for path in folder.glob(pattern) if not path.is_symlink()}
    for inner in {path.parent for path in ours} - {folder}:
        held = set(inner.glob("*"))
        ours = ours | {inner} if held <= ours and not inner.is_symlink() else ours - held
    with suppress(OSError):  # It may be a folder that can be written to but not listed.
        if set(folder.iterdir()) <= ours and not folder.stat().st_mode & stat.S_ISVTX:  # As /tmp, which is for all.
            ours.add(folder)
    for path in ours:
        shut_others_out(path)


def shut_others_out(path: Path) -> None:
    with suppress(OSError):  # Only its owner may, and some file systems have no modes.
        if (mode := stat.S_IMODE(path.stat().st_mode)) & _OTHERS:
            path.chmod(mode & ~_OTHERS)


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        with suppress(OSError):  # Not every file system can do it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """A new name is durable only once its folder is."""
    with suppress(PermissionError):  # Windows opens no folder, and POSIX none that cannot be listed.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def given_path(path: str | os.PathLike[str]) -> Path:
    """With ~ for the home folder. `Path.expanduser` would fail on a name such as ~x.csv."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def storage_errors(place: Path, remedy: str = "Free some space or fix the permissions.") -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise StorageError(f"Cannot write to {place}: {error}. The disk may be full or read-only. {remedy}") from error


def write_whole(path: Path, content: bytes | str | Iterable[bytes | memoryview]) -> None:
    """Replace a file, so that a crash leaves the old content or the new. Only its owner can read it."""
    partial = path.with_name(f".{path.name}.partial")
    with storage_errors(path):
        make_folder(path.parent)
        partial.unlink(missing_ok=True)  # One that a crash left would keep its mode.
        try:
            with open(partial, "xb", opener=owners_alone) as file:
                content = content.encode() if isinstance(content, str) else content
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                sync(file.fileno())
            put_in_place(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def put_in_place(partial: Path, path: Path) -> None:
    partial.replace(path)
    sync_folder(path.parent)

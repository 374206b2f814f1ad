"""Writes results so that a failure or a kill never leaves an earlier one half overwritten."""

import contextlib
import os
import pathlib
import re
import tempfile
from collections.abc import Iterator

import filelock

from recsim_ope.errors import InputError

type PathLike = str | os.PathLike[str]


def is_url(path: PathLike) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]+://", os.fspath(path)))


def local(path: PathLike) -> pathlib.Path:
    """Refuses a URL, of which `pathlib` would make a folder named "gs:"."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        raise InputError(
            f"{path} is a URL, and results are written only to this machine's file system. Give "
            "a local path, and copy them from there."
        )
    return pathlib.Path(path).expanduser()


@contextlib.contextmanager
def exclusive(directory: pathlib.Path) -> Iterator[None]:
    """Keeps other runs out of the directory. The system lifts the lock when its holder dies."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory.resolve() / ".recsim_ope.lock"
    lock = filelock.FileLock(path, is_singleton=True)  # A command's trainer takes it again.
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"Another run is writing to {directory}. Wait for it, or choose another base_dir."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with contextlib.suppress(OSError):
                path.unlink()
        lock.release()


@contextlib.contextmanager
def replacing(destination: PathLike) -> Iterator[pathlib.Path]:
    """Yields a path to write a file or a directory at, then moves it to `destination`."""
    final = local(destination).resolve()
    final.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{final.name}.", dir=final.parent) as scratch:
        draft = pathlib.Path(scratch, final.name)
        yield draft
        earlier = draft.with_name(f"{final.name}.old")
        try:
            if draft.is_dir() and final.is_dir():
                final.rename(earlier)  # A directory cannot be renamed over one that has files.
            draft.replace(final)
        finally:
            if earlier.exists() and not final.exists():
                earlier.rename(final)


def check_replaceable(directory: PathLike) -> None:
    """Refuses to export over anything but an earlier export, whose whole directory is replaced."""
    path = local(directory)
    ours = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}
    if path.is_file() or (path.exists() and {entry.name for entry in path.iterdir()} - ours):
        raise InputError(
            f"{path} holds something other than a SavedModel. Export to a new or empty directory."
        )

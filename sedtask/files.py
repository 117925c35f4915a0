"""Files that several runs share, and that a kill must not leave half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sedtask.console import log


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write in. It takes the place of `path` once all of it is on the disk."""
    part = path.with_suffix(".part")
    try:
        with part.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(part, path)
    finally:
        part.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One process at a time. The system frees the lock of a process that is killed."""
    import fcntl  # not on Windows, where scoring files and detecting still work

    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log(f"waiting for another run to finish with {path.parent}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield

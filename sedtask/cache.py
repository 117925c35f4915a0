"""The features of a folder of clips, computed once and shared by all runs.

A store is a file of windows and an index that says which belong to which clip. Windows are only
ever appended, and the index is replaced in one step once they are on disk. So a kill or a full
disk loses only the latest work, and a run that has the file open is never disturbed.
"""

import hashlib
import itertools
import os
import threading
import time
import uuid
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from sedtask.audio import stream
from sedtask.console import InputError, log
from sedtask.files import locked, replacing
from sedtask.windows import Framing
from sedtask.workers import on_all_cores

VERSION = 1  # of the files, and of the way from a recording to its windows
SLACK = 1.0  # seconds by which a recording may exceed a window and still be cut to one
MAX_WASTE = 0.2  # the share of a file that windows of changed or removed clips may take
SAVE_EVERY = 10  # seconds


class FrontEnd(Protocol):
    @property
    def framing(self) -> Framing: ...

    @property
    def key(self) -> str:
        """Changes whenever the features would."""

    def __call__(self, window: np.ndarray, /) -> np.ndarray:
        """float32 (samples,) to float16 (time, bins). Called from several threads at once."""


class Entry(NamedTuple):
    """One clip of a store."""

    stamp: str  # the file's size and times: while they stand, it need not be read
    digest: str  # of its bytes
    seconds: float  # with `first_only`, only as far as it was read
    slots: list[int]  # where its windows lie
    extremes: np.ndarray  # (2, bins): its least and greatest value per bin


class Windows:
    """An open file of float16 arrays of one shape. Not mapped: a fault is an error, not SIGBUS."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self.path, self.shape, self.bytes = path, shape, 2 * int(np.prod(shape))
        self.file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        weakref.finalize(self, os.close, self.file)

    def read(self, slots: np.ndarray) -> np.ndarray:
        windows = np.empty((len(slots), *self.shape), np.float16)
        for window, slot in zip(windows, slots.tolist(), strict=True):
            if os.preadv(self.file, [window], slot * self.bytes) != self.bytes:
                raise InputError(f"{self.path} was cut short while in use; run the command again")
        return windows

    def write(self, slot: int, window: np.ndarray) -> None:
        rest = window.tobytes()
        while rest:  # a disk that fills takes a part first, and refuses only the next write
            rest = rest[os.pwrite(self.file, rest, (slot + 1) * self.bytes - len(rest)) :]


class Store:
    """The features of `files` (name to path), brought up to date in `folder`.

    `entries` has the readable clips, `faults` says what is wrong with the others.
    """

    def __init__(
        self, folder: Path, files: dict[str, str], front_end: FrontEnd, first_only: bool = False
    ) -> None:
        self.folder, self.front_end, self.first_only = folder, front_end, first_only
        self.key = f"{VERSION} {front_end.key} {first_only}"
        self.shape = front_end(np.zeros(front_end.framing.samples, np.float32)).shape
        self.faults: dict[str, str] = {}
        self._counting, self._stopped = threading.Lock(), False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder / "lock"):
                self._open()
                self._update(files)
                if self._end * (1 - MAX_WASTE) > sum(len(e.slots) for e in self.entries.values()):
                    self._compact()
        except OSError as error:
            raise InputError(
                f"{folder}: cannot write the cache ({error.strerror}); "
                "make room there, or choose another --cache"
            ) from error

    def _open(self) -> None:
        """Take up the saved state, or start anew if it is absent, damaged or of other settings."""
        try:
            with open(self.folder / "index.npz", "rb") as file:
                index = dict(np.load(file))
            self.windows = Windows(self.folder / str(index["data"]), self.shape)
            self._end = int(index["end"])
            whole = self.windows.path.stat().st_size >= self._end * self.windows.bytes
            usable = whole and index["key"] == self.key
        except Exception:  # a damaged archive fails in many ways, and all have the same cure
            usable = False
        if usable:
            self.entries = _unpack(index)
            os.ftruncate(self.windows.file, self._end * self.windows.bytes)  # what a kill left
        else:
            self.windows, self._end, self.entries = self._new_file(), 0, {}
        self._remove_other_files()

    def _update(self, files: dict[str, str]) -> None:
        known = self.entries
        self.entries = {name: known[name] for name in files if name in known}
        due = [
            name
            for name, path in files.items()
            if name not in known or known[name].stamp != _stamp(path)
        ]
        if len(due) > len(files) / 2 > 500:
            log(f"{self.folder}: reading {len(due):,} clips, once for all runs")

        def examine(name: str) -> Entry | str:
            return self._examine(files[name], known.get(name))

        changed, saved = len(self.entries) < len(known), time.monotonic()
        with on_all_cores(examine, due, f"features for {self.folder.name}") as results:
            try:
                for name, result in zip(due, results, strict=True):
                    if isinstance(result, str):
                        self.faults[name] = result
                        changed |= self.entries.pop(name, None) is not None
                    else:
                        self.entries[name], changed = result, True
                    if time.monotonic() - saved > SAVE_EVERY:
                        self._save()
                        saved = time.monotonic()
            finally:
                self._stopped = True
        if changed:
            self._save()

    def _examine(self, path: str, known: Entry | None) -> Entry | str:
        """A file's entry, or what is wrong with it. One that was only touched keeps its windows."""
        stamp = _stamp(path)
        try:
            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        except OSError as error:
            return f"{path}: {error.strerror}"
        if known and known.digest == digest:
            return known._replace(stamp=stamp)
        try:
            return Entry(stamp, digest, *self._transform(path))
        except InputError as error:
            return str(error)

    def _transform(self, path: str) -> tuple[float, list[int], np.ndarray]:
        framing = self.front_end.framing
        windows = framing.windows(stream(path, framing.sample_rate), SLACK)
        slots, low, high = [], np.float32(np.inf), np.float32(-np.inf)
        for window, read in itertools.islice(windows, 1 if self.first_only else None):
            if self._stopped:  # so that Ctrl-C need not wait for the end of a long recording
                raise InterruptedError
            features, seconds = self.front_end(window), read
            least, most = _extremes(features)
            low, high = np.minimum(low, least), np.maximum(high, most)
            slots.append(self._append(features))
        return seconds, slots, np.array([low, high], np.float16)

    def _append(self, window: np.ndarray) -> int:
        with self._counting:
            self.windows.write(self._end, window)
            self._end += 1
            return self._end - 1

    def _save(self) -> None:
        end = self._end  # before the sync: other threads go on appending
        os.fsync(self.windows.file)
        with replacing(self.folder / "index.npz") as file:
            np.savez(
                file, key=self.key, data=self.windows.path.name, end=end, **_pack(self.entries)
            )

    def _compact(self) -> None:
        """Copy the windows still in use to a new file. Whoever has the old one open keeps it."""
        old = self.windows
        self.windows, self._end = self._new_file(), 0
        try:
            for name, entry in self.entries.items():
                slots = [self._append(old.read(np.array([slot]))) for slot in entry.slots]
                self.entries[name] = entry._replace(slots=slots)
            self._save()
        except OSError:  # no room for the copy: the old file still serves
            self._open()
        self._remove_other_files()

    def _new_file(self) -> Windows:
        return Windows(self.folder / f"{uuid.uuid4().hex}.f16", self.shape)

    def _remove_other_files(self) -> None:
        for path in set(self.folder.glob("*.f16")) - {self.windows.path}:
            path.unlink()


def digest(parts: Iterable[object]) -> str:
    """A short name for a sequence of plain values, the same on every machine."""
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:8]


def _stamp(path: str) -> str:
    """The change time also catches a file replaced by a copy that keeps size and date."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _extremes(features: np.ndarray) -> np.ndarray:
    """Least and greatest per bin. Magnitudes sort as their bits do, and integers are far faster."""
    bits = features.view(np.uint16) & 0x7FFF
    return np.array([bits.min(0), bits.max(0)]).view(np.float16)


def _pack(entries: dict[str, Entry]) -> dict:
    return {
        "names": list(entries),
        "stamps": np.array([entry.stamp for entry in entries.values()], "S"),
        "digests": np.array([entry.digest for entry in entries.values()], "S"),
        "seconds": [entry.seconds for entry in entries.values()],
        "counts": [len(entry.slots) for entry in entries.values()],
        "slots": [slot for entry in entries.values() for slot in entry.slots],
        "extremes": [entry.extremes for entry in entries.values()],
    }


def _unpack(index: dict[str, np.ndarray]) -> dict[str, Entry]:
    slots = iter(index["slots"].tolist())
    entries = map(
        Entry,
        index["stamps"].astype(str).tolist(),
        index["digests"].astype(str).tolist(),
        index["seconds"].tolist(),
        (list(itertools.islice(slots, count)) for count in index["counts"].tolist()),
        index["extremes"],
    )
    return dict(zip(index["names"].tolist(), entries, strict=True))

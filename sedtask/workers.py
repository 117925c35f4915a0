"""Spread work over the cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from sedtask.console import progress

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def on_all_cores(work: Callable[[T], R], items: Sequence[T], what: str) -> Iterator[Iterator[R]]:
    """The results in order, with progress. Leaving the block drops the work not yet begun."""
    pool = ThreadPoolExecutor(usable_cores())
    try:
        yield progress(pool.map(work, items), len(items), what)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def in_processes(work: Callable[[T], R], items: Sequence[T], what: str) -> Iterator[Iterator[R]]:
    """As `on_all_cores`, for work that holds the GIL. Forked, so `work` brings its data along."""
    if sys.platform != "linux":  # elsewhere, forking is unsafe or absent
        with on_all_cores(work, items, what) as results:
            yield results
        return
    fork = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(usable_cores(), fork, _start_worker, (work,))
    try:
        yield progress(pool.map(_run_work, items, chunksize=8), len(items), what)
    finally:
        pool.shutdown(cancel_futures=True)


_work: Callable[[Any], Any]  # set in a worker process only


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would wait for work for ever, and hold its parent's locks."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_work(item: Any) -> Any:
    return _work(item)

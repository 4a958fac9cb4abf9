"""Progress of long calls. A public call opens ``long_call``, and the loops beneath it call ``tick``."""

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from tqdm.auto import tqdm

DELAY, INTERVAL = 2.0, 0.25  # Seconds until the first drawing, and between the others.
_COUNTER = "{desc}: {elapsed}{postfix}"

_lock = threading.Lock()
_outermost: Progress | None = None
_drawer: threading.Thread | None = None


@contextmanager
def long_call(name: str, total: int | None = None, unit: str = "it", show: bool = True) -> Iterator[Progress]:
    """A context or decorator that shows a bar, or a counter if there is no ``total``, once it has lasted two seconds.

    Only the outermost one in the main process shows anything, so ``show=False`` also silences the calls within it.
    A thread draws it, which keeps its clock running through a long step in compiled code, in Dask or in a worker.

    Examples
    --------
    >>> with long_call("folds", total=3, unit="fold") as bar:
    ...     squares = [fold**2 for fold in bar.over(range(3))]
    """
    global _outermost, _drawer
    own = Progress(name, total, unit, show)
    if _outermost is not None or multiprocessing.parent_process() is not None:
        yield own
        return
    try:
        with _lock:
            _outermost = _outermost or own
            if show and not (_drawer and _drawer.is_alive()):
                _drawer = threading.Thread(target=_draw_while_open, name="causalstats progress", daemon=True)
                _drawer.start()
        yield own
    finally:
        with _lock:
            _outermost = None if _outermost is own else _outermost
            own.close()


def tick() -> None:
    """Count a step of whatever call is open, such as an iteration or a pass over the rows."""
    if (own := _outermost) is not None:
        own.steps += 1


class Progress:
    """How far one call has come."""

    def __init__(self, name: str, total: int | None, unit: str, show: bool) -> None:
        self.name, self.total, self.unit, self.show = name, total, unit, show
        self.opened, self.done, self.steps = time.time(), 0, 0
        self._tallies: Any = ()
        self._bar: Any = None

    def advance(self, count: int = 1) -> None:
        """Some of the ``total`` are done."""
        self.done += count

    def over[T](self, items: Iterable[T]) -> Iterator[T]:
        """The items, each of which is done when the next is asked for."""
        for item in items:
            yield item
            self.advance()

    @contextmanager
    def tallies(self, tasks: int, shared: bool) -> Iterator[np.ndarray]:
        """(tasks,): what each task has done of the ``total``. If ``shared``, joblib's workers can add to a slice."""
        if not shared:
            self._tallies = np.zeros(tasks, int)
            yield self._tallies
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self._tallies = np.memmap(f"{folder}/tallies", int, "w+", shape=tasks)
            yield self._tallies

    def draw(self) -> None:
        if self._bar is None:
            style = {"unit": self.unit, "bar_format": None if self.total else _COUNTER, "leave": False}
            # The delay keeps tqdm from drawing an empty bar before it has been told when the call began.
            self._bar = tqdm(desc=self.name, total=self.total, delay=1e-9, miniters=0, smoothing=0, **style)
            self._bar.start_t = self._bar.last_print_t = self.opened
        if not self._bar.disable:
            self._bar.set_postfix_str(f"step {self.steps:,}" if self.steps else "", refresh=False)
            self._bar.update(self.done + int(np.sum(self._tallies)) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _draw_while_open() -> None:
    """One thread serves a run of short calls, since starting one would be felt in a small fit."""
    global _drawer
    while True:
        time.sleep(INTERVAL)
        with _lock:
            if _outermost is None:
                _drawer = None
                return
            if _outermost.show and time.time() - _outermost.opened >= DELAY:
                _outermost.draw()

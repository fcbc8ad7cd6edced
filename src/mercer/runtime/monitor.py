"""Limits on a fit's time and rounds, and what is shown of its progress."""

import copy
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class CompilingNotice:
    """One line on standard error, when a process first has to compile."""

    def __init__(self) -> None:
        self.is_wanted: bool | None = None
        """By default it is only for someone who waits at a terminal or in a notebook."""

    def give(self) -> None:
        """Print it, if it is wanted and has not been printed."""
        if self.is_wanted is None:
            self.is_wanted = "ipykernel" in sys.modules or os.isatty(2)
        if self.is_wanted:
            print("Mercer is compiling code for this machine. It does so once.", file=sys.stderr)
        self.is_wanted = False


compiling_notice = CompilingNotice()


class Monitor:
    """A fit's limits and progress. Solvers call it between rounds, which are short for Ctrl-C."""

    def __init__(
        self, max_iter: int | None = None, max_time: float | None = None, is_trial: bool = False
    ) -> None:
        self.is_trial = is_trial
        """Whether the fit only ranks a candidate, and so needs no float64 certificate."""
        self._max_iter = math.inf if max_iter is None or max_iter < 0 else max_iter
        self._max_time = math.inf if max_time is None else max_time
        self._started = time.perf_counter()
        self._bar: Any = None
        self._cancellations: list[bool] = []
        """Shared with the monitors of the fit's problems."""
        self.n_iter = 0
        self._tol = 0.0
        self._worst_gap = 0.0
        self._unit = ""

    @property
    def seconds(self) -> float:
        """Time since the fit began."""
        return time.perf_counter() - self._started

    @property
    def time_share(self) -> float:
        """How much of ``max_time`` has passed; 0 without that limit."""
        return self.seconds / self._max_time

    @property
    def seconds_left(self) -> float:
        """Time until ``max_time``; infinite without that limit."""
        return max(0.0, self._max_time - self.seconds)

    @property
    def is_cancelled(self) -> bool:
        """Whether the fit has failed or been interrupted in another thread."""
        return bool(self._cancellations)

    @property
    def limit_reached(self) -> str:
        """The limit that ends this solve, or an empty string."""
        if self._cancellations:
            return "the fit was cancelled"
        if self.n_iter >= self._max_iter:
            return f"max_iter={self._max_iter} was reached"
        if self.seconds >= self._max_time:
            return f"max_time={self._max_time} was reached"
        return ""

    def for_problem(self, tol: float) -> "Monitor":
        """Return a monitor for one problem. Each has ``max_iter`` rounds; they share the time."""
        part = copy.copy(self)
        part.n_iter = 0
        part._tol = tol
        part._worst_gap = tol
        return part

    def for_subtask(self) -> "Monitor":
        """Return a monitor for work within a round, whose own rounds are not limited or shown."""
        part = self.for_problem(0.0)
        part._max_iter = math.inf
        part._bar = None
        return part

    def without_time_limit(self) -> "Monitor":
        """Return a monitor for a short subtask that the fit cannot do without."""
        part = self.for_subtask()
        part._max_time = math.inf
        return part

    def cancel(self) -> None:
        """End the problems that other threads are still solving."""
        self._cancellations.append(True)

    def advance(self, gap: float) -> None:
        """Count a round."""
        self.n_iter += 1
        self.show(gap)

    def show(self, gap: float) -> None:
        """Move the bar: it measures the way from the worst gap to ``tol`` on a log scale."""
        if self._bar is None:
            return
        self._worst_gap = max(self._worst_gap, gap)
        left = 0.0
        if gap > self._tol > 0:
            left = math.log(gap / self._tol) / math.log(self._worst_gap / self._tol)
        if self._unit:
            status = f"{self.n_iter} {self._unit}"
        else:
            status = f"round {self.n_iter}, gap {max(gap, 0):.1e}"
        self._bar.update(self._bar.task_ids[0], completed=1 - left, status=status)

    @contextmanager
    def progress_bar(self, title: str, unit: str = "") -> Iterator[None]:
        """Draw progress on standard error. With a ``unit``, it counts those, to no known end."""
        from rich import console, progress

        bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            "{task.fields[status]}",
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            redirect_stdout=False,
            redirect_stderr=False,
        )
        with bar:
            bar.add_task(title, total=None if unit else 1, status="preparing")
            self._bar = bar
            self._unit = unit
            yield

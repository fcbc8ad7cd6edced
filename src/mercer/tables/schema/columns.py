"""How one column of a table becomes numbers. It guesses nothing: ``describing`` has decided."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.tables.schema import dates
from mercer.tables.schema.ambiguities import ColumnError, Doubt
from mercer.tables.schema.cells import (
    NO_NUMBER,
    NO_VALUE,
    Cells,
    folded,
    is_no_number,
    numbers_among,
)
from mercer.tables.schema.levels import spelled
from mercer.tables.schema.number_marks import plain_number
from mercer.tables.schema.quantities import is_scaled, number_in, seconds_in, without_limit

Role: TypeAlias = Literal["number", "indicator", "code", "day", "sine", "cosine", "missing"]
_MIN_TO_REFUSE = 10


@dataclass(frozen=True)
class Column:
    """How a column is read. A missing number or date stays NaN, for ``Scaling`` to fill.

    The defaults are how a model in format 1 reads its columns.
    """

    name: Hashable
    kind: Literal["number", "category", "date", "time", "duration"]
    categories: tuple[str, ...] = ()
    """Any other word counts as a missing one."""
    date_format: str | None = None
    cycles: tuple[str, ...] = ()
    marks_missing: bool = False
    unit: str = ""
    """Of a number. For a duration, "h" or "m": what a cell such as 59:30 begins with."""
    missing: tuple[str, ...] = ()
    """Words and numbers that stand for a missing cell, besides the usual ones."""
    is_folded: bool = True
    """Whether categories match whatever their case."""
    rare_share: float | None = None
    """The share of new rows that is expected to match no category."""
    has_thousands: bool = False
    """Whether a comma parts thousands."""
    last_year: int | None = None
    """The latest that two digits can mean; by default 2068."""
    has_zone: bool | None = None
    """Whether times have a zone. With None, those that have none are in UTC."""
    blanks_far_dates: bool = False
    is_coded: bool = False
    """Whether a category, or a weekday, becomes one code rather than indicators or a phase."""
    spellings: tuple[str, ...] | None = None
    """How else training spelled the categories, for exports that cannot fold text."""
    has_limits: bool = False
    """Whether a cell such as 90+ or <0.1 counts as its number."""
    turns_over: bool = False
    """Whether new categories kept arriving in a series, as seasons or versions do."""

    @cached_property
    def roles(self) -> tuple[Role, ...]:
        """What each of the numbers that a cell becomes stands for."""
        if self.kind == "category":
            if self.is_coded and self.categories:
                return ("code",)
            indicator: Role = "indicator"
            return (indicator,) * len(self.categories)
        roles: list[Role] = ["day" if self.kind == "date" else "number"]
        if self.kind == "date" and self.is_coded:
            roles += ["code", "sine", "cosine"]
            if "day" in self.cycles:
                roles.append("number")
        else:
            for _ in self.cycles:
                roles += ["sine", "cosine"]
        return (*roles, "missing") if self.marks_missing else tuple(roles)

    @property
    def width(self) -> int:
        """How many numbers a cell becomes."""
        return len(self.roles)

    @cached_property
    def _exact_codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.categories)} | {"": -1}

    @cached_property
    def folded_codes(self) -> dict[str, int]:
        """Numbers and truth values match in any spelling, since files do not keep theirs."""
        codes: dict[str, int] = {}
        for code, level in enumerate(self.categories):
            if self.is_folded or not np.isnan(number_in(level)):
                codes[folded(level)] = -1 if folded(level) in codes else code
        return codes

    def code_of(self, text: str) -> int:
        """Return the position of a word's category, or -1."""
        if (code := self._exact_codes.get(text)) is not None:
            return code
        spellings = [text]
        if self.rare_share is not None:  # A file's reader has made a band such as 1,000+ plain.
            spellings += [plain_number(text, mark) for mark in ".,"]
        for each in spellings:
            code = self._exact_codes.get(spelled(each), self.folded_codes.get(folded(each)))
            if code is not None:
                return code
        return -1

    def codes(self, values: Any, checks: bool = True) -> Indices:
        """Return the category of each cell of a pandas Series, or of ``Cells``."""
        cells = Cells.of(values)
        codes = [self.code_of(text) for text in cells.texts]
        if checks and any(code < 0 and text for code, text in zip(codes, cells.texts, strict=True)):
            self._check_unseen(cells.blanked(self.missing), np.array(codes)[cells.codes])
        return np.array(codes)[cells.codes]

    def _check_unseen(self, cells: Cells, codes: Indices) -> None:
        """Warn of more new words than training suggests, and refuse a column that is mostly new."""
        blanks = NO_NUMBER if self.rare_share is None else NO_VALUE
        is_unseen = (codes < 0) & cells.map(lambda text: folded(text) not in blanks)
        n_unseen = int(is_unseen.sum())
        n_known = n_unseen + int((codes >= 0).sum())
        expected = n_known * (self.rare_share or 0)
        if n_unseen <= expected + 3 * expected**0.5:
            return
        cell, place = cells.first(is_unseen)
        problem = (
            f"Column {self.name!r} has values that were absent or rare in training in {n_unseen:,} "
            f"of {len(codes):,} rows, such as {cell[:60]!r} in {place}."
        )
        is_mostly_new = n_unseen >= _MIN_TO_REFUSE and 2 * n_unseen > len(codes) + expected
        # Rare words show that there are more to come, and known ones that the spelling still holds.
        is_open = bool(self.rare_share) and n_known - n_unseen >= _MIN_TO_REFUSE
        if is_mostly_new and self.rare_share is not None and not (self.turns_over or is_open):
            raise ColumnError(Doubt(self.name, problem, "unseen", cell))
        warnings.warn(f"{problem} They count as none of its categories.", stacklevel=2)

    def read(self, values: Any) -> Floats:
        """Return one number for each cell of a pandas Series, or of ``Cells``."""
        dtype = "O" if isinstance(values, Cells) else values.dtype.kind
        if dtype in "biuf" and self.kind == "number" and not is_scaled(self.unit):
            numbers = values.to_numpy(float, na_value=np.nan)
            numbers = np.where(np.isin(numbers, numbers_among(self.missing)), np.nan, numbers)
            if not np.isinf(numbers).any():
                return numbers
        if dtype == "m" and self.kind in ("number", "duration"):
            return values.dt.total_seconds().to_numpy(float, na_value=np.nan)
        if dtype == "M" and self.kind == "date":
            if (has_zone := values.dt.tz is not None) != self.has_zone:
                self._check_zones(Cells.of(values), values.notna().to_numpy(), has_zone)
            return self._near(dates.days_of_stamps(values))
        cells = Cells.of(values).blanked(self.missing)
        numbers = self._days(cells) if self.kind == "date" else self.numbers_in(cells.texts)
        is_unread = ~np.isfinite(numbers)
        for k in is_unread.nonzero()[0]:
            is_unread[k] = not is_no_number(cells.texts[k])
        if is_unread.any() and is_unread[cells.codes].any():
            cell, place = cells.first(is_unread[cells.codes])
            unit = f" in {self.unit}" if self.unit and self.kind == "number" else ""
            problem = (
                f"Column {self.name!r} holds {self.kind}s{unit}, but {place} has {cell[:60]!r}."
            )
            raise ColumnError(Doubt(self.name, problem, "cell", cell))
        return self._near(numbers[cells.codes])

    def numbers_in(self, texts: list[str]) -> Floats:
        """Return what each text stands for, with NaN where it is not of this kind."""
        if self.kind == "date":
            return dates.days_in(texts, self.date_format, self.last_year)[0]
        if self.kind == "time":
            return np.array([seconds_in(text) for text in texts]) / 86400
        if self.kind == "duration":
            return np.array([seconds_in(text, self.unit) for text in texts])
        if self.has_limits:
            texts = list(map(without_limit, texts))
        if self.has_thousands:
            texts = [plain_number(text, ".") for text in texts]
        return np.array([number_in(text, self.unit) for text in texts])

    def _near(self, days: Floats) -> Floats:
        return np.where(dates.is_far(days), np.nan, days) if self.blanks_far_dates else days

    def _days(self, cells: Cells) -> Floats:
        days, has_zone = dates.days_in(cells.texts, self.date_format, self.last_year)
        if np.isnan(days).all():  # New data may spell their dates in another way.
            known = [text for text in cells.texts if not is_no_number(text)]
            formats = dates.best_formats(known, None)
            orders = {dates.order_of(form) for form in (*formats, self.date_format)}
            if orders >= {"dm", "md"}:
                problem = (
                    f"Column {self.name!r} has dates such as {known[0]!r}, which may have day and "
                    "month in another order than in training."
                )
                raise ColumnError(Doubt(self.name, problem, "order"))
            if formats:
                days, has_zone = dates.days_in(cells.texts, formats[0], self.last_year)
        if (has_zone != self.has_zone).any():
            is_known = np.isfinite(self._near(days))
            self._check_zones(cells, is_known[cells.codes], has_zone[cells.codes])
        return days

    def _check_zones(self, cells: Cells, is_known: Floats, has_zone: Any) -> None:
        if self.has_zone is not None and (is_odd := is_known & (has_zone != self.has_zone)).any():
            cell, place = cells.first(is_odd)
            usual = "with" if self.has_zone else "without"
            problem = f"Column {self.name!r} holds times {usual} a zone, but {place} has {cell!r}."
            raise ColumnError(Doubt(self.name, problem, "zone", cell))

    def expand(self, numbers: Floats) -> list[Floats]:
        """Return a column of the matrix for each of ``roles``, from what ``read`` gave."""
        parts = [numbers]
        cycles = self.cycles
        is_coded_date = self.kind == "date" and self.is_coded
        if is_coded_date:  # 1970 began on a Thursday, and Monday is 0.
            parts.append(np.where(np.isnan(numbers), -1, (np.floor(numbers) + 3) % 7))
            cycles = ("year",)
        for cycle in cycles:
            turn = 2 * np.pi * (numbers / dates.DAYS_PER_CYCLE[cycle] % 1)
            parts += [np.sin(turn), np.cos(turn)]
        if is_coded_date and "day" in self.cycles:
            parts.append(numbers % 1)
        return [*parts, np.isnan(numbers)] if self.marks_missing else parts

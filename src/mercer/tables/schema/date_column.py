"""A column of dates."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.tables.schema import dates
from mercer.tables.schema.ambiguities import Ambiguity, ColumnError
from mercer.tables.schema.cells import Cells, is_no_number, sample_of
from mercer.tables.schema.columns import FeatureSpec, waves
from mercer.tables.schema.scalar_column import ScalarColumn

N_GRID_DATES = 80
_MIN_PERIODS = 10


@dataclass(frozen=True)
class DateColumn(ScalarColumn):
    """Dates, perhaps with times, read as days since 1970."""

    kind = "date"
    role = "day"
    unit_name = "days"

    date_format: str | None = None
    cycles: tuple[str, ...] = ()
    """The keys of ``DAYS_PER_CYCLE`` that get features."""
    last_year: int | None = None
    """The latest that a two-digit year can mean; by default 2068."""
    has_zone: bool | None = None
    """Whether times have a time zone. With None, those that have none are in UTC."""
    blanks_far_dates: bool = False
    """Whether a placeholder such as 9999-12-31 is missing."""
    is_coded: bool = False

    def _cyclic_specs(self) -> list[FeatureSpec]:
        if not self.is_coded:
            return waves(*self.cycles)
        hours = (
            [FeatureSpec("number", " (share of the day)", "day")] if "day" in self.cycles else []
        )
        return [FeatureSpec("code", " (weekday)", "week", n_levels=7), *waves("year"), *hours]

    @property
    def _label(self) -> str:
        cycles = dict.fromkeys(("year", "week", *self.cycles) if self.is_coded else self.cycles)
        return f"date, with its place in the {' and '.join(cycles)}" if cycles else "date"

    def fit(self, values: Any, is_coded: bool, notes: list[str]) -> Self:
        column = self._with_century_and_zone(values, notes)
        column = super(DateColumn, column).fit(values, is_coded, notes)
        days = column.read(values)
        if dates.is_far(days).any():
            notes.append(f"In column {self.name!r}, dates such as 9999-12-31 are read as missing.")
            days[dates.is_far(days)] = np.nan
        return replace(
            column,
            cycles=dates.cycles_of(days),
            marks_missing=bool(np.isnan(days).any()),
            blanks_far_dates=True,
            is_coded=is_coded,
        )

    def _with_century_and_zone(self, values: Any, notes: list[str]) -> Self:
        if not isinstance(values, Cells) and values.dtype.kind == "M":
            return replace(self, has_zone=values.dt.tz is not None)
        texts = Cells.from_series(values).texts
        is_short = "%y" in (self.date_format or "")
        days, zones = dates.days_in(texts if is_short else sample_of(texts), self.date_format)
        column = replace(self, has_zone=bool(2 * zones.sum() > np.isfinite(days).sum()))
        if is_short:
            column = replace(column, last_year=dates.last_year_for(days))
            years = dates.years_of(column.parse(texts))
            if not np.array_equal(years, dates.years_of(days)):
                notes.append(
                    f"The two-digit years of column {self.name!r} are read as {years[0]} to "
                    f"{years[-1]}. If they are others, write them with four digits."
                )
        return column

    def parse(self, texts: list[str]) -> Floats:
        return dates.days_in(texts, self.date_format, self.last_year)[0]

    def is_ambiguous(self, text: str) -> bool:
        return dates.is_date_like(text) or super().is_ambiguous(text)

    def _without_placeholders(self, days: Floats) -> Floats:
        return np.where(dates.is_far(days), np.nan, days) if self.blanks_far_dates else days

    def _read_typed(self, values: Any) -> Floats | None:
        if values.dtype.kind != "M":
            return None
        if (has_zone := values.dt.tz is not None) != self.has_zone:
            self._check_zones(Cells.from_series(values), values.notna().to_numpy(), has_zone)
        return dates.days_of_stamps(values)

    def _parse_cells(self, cells: Cells) -> Floats:
        days, has_zone = dates.days_in(cells.texts, self.date_format, self.last_year)
        # Other formats are tried on the cells that are left, whatever else the batch holds.
        unread = [k for k in np.flatnonzero(np.isnan(days)) if self.is_ambiguous(cells.texts[k])]
        others = [cells.texts[k] for k in unread]
        if others and (formats := dates.best_formats(others, None)):
            if {dates.order_of(form) for form in (*formats, self.date_format)} >= {"dm", "md"}:
                problem = (
                    f"Column {self.name!r} has dates such as {others[0]!r}, which may have day and "
                    "month in another order than in training."
                )
                raise ColumnError(Ambiguity(self.name, problem, "order"))
            days[unread], has_zone[unread] = dates.days_in(others, formats[0], self.last_year)
        if (has_zone != self.has_zone).any():
            is_known = np.isfinite(self._without_placeholders(days))
            self._check_zones(cells, is_known[cells.codes], has_zone[cells.codes])
        return days

    def _check_zones(self, cells: Cells, is_known: Floats, has_zone: Any) -> None:
        if self.has_zone is not None and (is_odd := is_known & (has_zone != self.has_zone)).any():
            cell, place = cells.first(is_odd)
            usual = "with" if self.has_zone else "without"
            problem = f"Column {self.name!r} holds times {usual} a zone, but {place} has {cell!r}."
            raise ColumnError(Ambiguity(self.name, problem, "zone", cell))

    def in_date_order(self, values: Any, day_first: bool) -> Any:
        import pandas as pd

        if values.dtype.kind == "M":
            return values
        known = [text for text in Cells.from_series(values).texts if not is_no_number(text)]
        if not any(map(dates.order_of, formats := dates.best_formats(known, day_first))):
            return values
        days = replace(self, date_format=formats[0]).read(values)
        stamps = pd.to_datetime(np.round(days * 86400, 3), unit="s", utc=bool(self.has_zone))
        return pd.Series(stamps, values.index)

    def effect_grid(self, known: Floats) -> tuple[Floats, int]:
        if len(distinct := np.unique(known)) <= N_GRID_DATES:
            return distinct, 0
        # Over a long span, the effects of the weekday and the hour would hide the seasons'.
        period = next((days for days in (7, 1) if np.ptp(known) > _MIN_PERIODS * days), 0)
        return np.linspace(known.min() + period / 2, known.max() - period / 2, N_GRID_DATES), period

"""The records of how a table is read and scaled."""

import numpy as np

from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade, changed
from mercer.io.model_files.record import Attribute, Record, ValueRecord
from mercer.io.tables.origin import Origin
from mercer.tables.scaling import Scaling
from mercer.tables.schema.columns import Column
from mercer.tables.schema.dates import DAYS_PER_CYCLE
from mercer.tables.schema.schema import Schema

FEATURE_NAMES = Attribute("feature_names", "feature_names_in_", np.ndarray, is_optional=True)
ORIGIN = Attribute("origin", "origin_", Origin, is_optional=True)


def _check_column(column: Column) -> None:
    need(set(column.cycles) <= DAYS_PER_CYCLE.keys(), "dates")


def _check_scaling(scaling: Scaling) -> None:
    need(scaling.fill.ndim == 1, "scaling")
    need(scaling.fill.shape == scaling.centre.shape == scaling.factor.shape, "scaling")
    need(scaling.knee is None or scaling.knee.shape == scaling.fill.shape, "scaling")


RECORDS: list[Record] = [
    ValueRecord(
        "Column",
        Column,
        (
            "name",
            "kind",
            "categories",
            "date_format",
            "cycles",
            "marks_missing",
            "unit",
            "missing",
            "is_folded",
            "rare_share",
            "has_thousands",
            "last_year",
            "has_zone",
            "blanks_far_dates",
            "is_coded",
            "spellings",
            "has_limits",
            "turns_over",
        ),
        check=_check_column,
    ),
    ValueRecord("Table", Schema, ("n_inputs", "columns", "notes", "is_sparse")),
    ValueRecord("Scaling", Scaling, ("fill", "centre", "factor", "knee"), check=_check_scaling),
    ValueRecord(
        "Origin",
        Origin,
        (
            "columns",
            "targets",
            "first_index",
            "has_decimal_commas",
            "marks",
            "pads_rows",
            "keeps_totals",
        ),
    ),
]

FROM_FORMAT_1: dict[str, Upgrade] = {
    "Scaling": changed(added={"knee": None}),
    "Column": changed(
        added={
            "is_folded": True,
            "rare_share": None,
            "has_thousands": False,
            "last_year": None,
            "has_zone": None,
            "blanks_far_dates": False,
            "is_coded": False,
            "spellings": None,
            "has_limits": False,
            "turns_over": False,
        }
    ),
    "Table": changed(added={"notes": (), "is_sparse": False}),
    "Origin": changed(added={"marks": (), "pads_rows": True, "keeps_totals": True}),
}

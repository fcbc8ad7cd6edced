"""The records of how a table is read and scaled."""

import numpy as np

from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade, changed
from mercer.io.model_files.record import Attribute, Record, Stored, ValueRecord
from mercer.io.tables.origin import Origin
from mercer.tables.scaling import Scaling
from mercer.tables.schema.category_column import CategoryColumn
from mercer.tables.schema.columns import UnusedColumn
from mercer.tables.schema.date_column import DateColumn
from mercer.tables.schema.dates import DAYS_PER_CYCLE
from mercer.tables.schema.ngrams import N_HASHES, Vocabulary
from mercer.tables.schema.number_columns import DurationColumn, NumberColumn, TimeColumn
from mercer.tables.schema.schema import Schema
from mercer.tables.schema.text_column import TextColumn, TextFeatures
from mercer.tables.schema.vector_column import VectorColumn

FEATURE_NAMES = Attribute("feature_names", "feature_names_in_", np.ndarray, is_optional=True)
ORIGIN = Attribute("origin", "origin_", Origin, is_optional=True)


def _check_dates(column: DateColumn) -> None:
    need(set(column.cycles) <= DAYS_PER_CYCLE.keys(), "dates")


def _check_vectors(column: VectorColumn) -> None:
    need(0 < column.size < 2**24, "vectors")


def _check_scaling(scaling: Scaling) -> None:
    need(scaling.fill.ndim == 1, "scaling")
    need(scaling.fill.shape == scaling.centre.shape == scaling.factor.shape, "scaling")
    need(scaling.knee is None or scaling.knee.shape == scaling.fill.shape, "scaling")


def _check_vocabulary(vocabulary: Vocabulary) -> None:
    hashes = vocabulary.hashes
    need(hashes.dtype == np.int64 and hashes.shape == (len(vocabulary.idf),), "vocabulary")
    need(vocabulary.idf.ndim == 1 and ((hashes >= 0) & (hashes < N_HASHES)).all(), "vocabulary")


def _check_text(text: TextFeatures) -> None:
    need(text.intercept.ndim == text.known.ndim == 1 and text.known_scores.ndim == 2, "text")
    need(text.coef.shape == (len(text.vocabulary.hashes), len(text.intercept)), "text")
    need(text.coef.dtype == np.float32 and len(text.known_scores) == len(text.known), "text")
    need(text.known_scores.shape[1] <= len(text.intercept), "text")


_COLUMNS = {
    "number": ValueRecord("NumberColumn", NumberColumn),
    "duration": ValueRecord("DurationColumn", DurationColumn),
    "time": ValueRecord("TimeColumn", TimeColumn),
    "date": ValueRecord("DateColumn", DateColumn, check=_check_dates),
    "category": ValueRecord("CategoryColumn", CategoryColumn),
}

RECORDS: list[Record] = [
    *_COLUMNS.values(),
    ValueRecord("UnusedColumn", UnusedColumn),
    ValueRecord("VectorColumn", VectorColumn, check=_check_vectors),
    ValueRecord("TextColumn", TextColumn),
    ValueRecord("TextFeatures", TextFeatures, check=_check_text),
    ValueRecord("Vocabulary", Vocabulary, check=_check_vocabulary),
    ValueRecord("Table", Schema),
    ValueRecord("Scaling", Scaling, check=_check_scaling),
    ValueRecord("Origin", Origin),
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
        }
    ),
    "Table": changed(added={"notes": (), "is_sparse": False}),
    "Origin": changed(added={"marks": (), "pads_rows": True, "keeps_totals": True}),
}


def _column_from_format_2(old: Stored) -> Stored:
    """Return the record of the column's kind. Format 2 had one, with the fields of all kinds."""
    need(old.fields["kind"] in _COLUMNS, "kind")
    record = _COLUMNS[old.fields["kind"]]
    mark = "." if old.fields.get("has_thousands") else ""
    fields = old.fields | {"rest": None, "decimal_mark": mark, "has_multiples": False}
    return Stored(record.name, {name: fields[name] for name in record.arguments})


def _origin_from_format_2(old: Stored) -> Stored:
    """Return the record with decimal commas among its marks. Format 1 kept no separator."""
    commas = ("", ",") if old.fields["has_decimal_commas"] else ()
    return changed({"marks": old.fields["marks"] or commas}, ["has_decimal_commas"])(old)


FROM_FORMAT_2: dict[str, Upgrade] = {
    "Column": _column_from_format_2,
    "Origin": _origin_from_format_2,
    "Table": changed(added={"model_name": "Mercer"}),
}

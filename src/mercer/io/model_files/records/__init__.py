"""All that a file can hold.

Each family lists its ``RECORDS``. Its ``FROM_FORMAT_1`` and ``FROM_FORMAT_2`` have a step to the
next format for each record that changed there.
"""

from typing import Any

from mercer.estimators.common.sklearn_kernels import from_sklearn
from mercer.io.model_files.migration import Upgrade
from mercer.io.model_files.record import EstimatorRecord, Record, Stored
from mercer.io.model_files.records import (
    ensembles,
    estimators,
    kernels,
    models,
    table_models,
    tables,
    uncertainty,
)

_FAMILIES = (kernels, models, ensembles, estimators, tables, uncertainty, table_models)
RECORDS: list[Record] = [record for family in _FAMILIES for record in family.RECORDS]
_BY_NAME = {record.name: record for record in RECORDS}
_BY_CLASS = {record.cls: record for record in RECORDS}
_UPGRADES: dict[tuple[int, str], Upgrade] = {
    (version, name): upgrade
    for version in (1, 2)
    for family in _FAMILIES
    for name, upgrade in getattr(family, f"FROM_FORMAT_{version}", {}).items()
}


def to_stored(value: Any) -> Stored:
    """Return an object's record, or refuse one that has none."""
    record = kernels.SKLEARN_KERNEL if from_sklearn(value) else _BY_CLASS.get(type(value))
    if record is not None:
        return Stored(record.name, record.fields_of(value))
    if callable(value):
        raise ValueError("A model with a callable kernel cannot be saved as data. Use pickle.")
    raise ValueError(
        "A .mercer file holds only Mercer's own models, as data, and cannot hold a "
        f"{type(value).__name__}. Let Tuned prepare the table, or use pickle."
    )


def upgrade(version: int, stored: Stored) -> Any:
    """Return a record of format ``version`` as the next format holds it."""
    step = _UPGRADES.get((version, stored.name))
    return stored if step is None else step(stored)


def build(stored: Stored) -> Any:
    """Return the checked object."""
    return _BY_NAME[stored.name].build(stored.fields)


def is_fitted_estimator(stored: Stored) -> bool:
    """Say whether this record can be a whole file's."""
    record = _BY_NAME[stored.name]
    return isinstance(record, EstimatorRecord) and record.is_fitted(stored.fields)

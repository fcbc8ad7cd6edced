"""The steps by which a family of records turns one format's plain data into the next one's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mercer.io.model_files.record import EstimatorRecord, Stored

Upgrade = Callable[[Stored], Any]
"""Takes a record whose own parts are already upgraded, and returns it in the next format."""


def changed(added: Mapping[str, Any] | None = None, dropped: Sequence[str] = ()) -> Upgrade:
    """Upgrade a record that has gained fields, with these values in old files, or lost some."""

    def upgrade(old: Stored) -> Stored:
        kept = {name: value for name, value in old.fields.items() if name not in dropped}
        return Stored(old.name, kept | dict(added or {}))

    return upgrade


def with_parameters(change: Callable[[dict[str, Any]], dict[str, Any]]) -> Upgrade:
    """Upgrade an estimator whose parameters have changed."""
    return lambda old: Stored(
        old.name, old.fields | {"parameters": change(old.fields["parameters"])}
    )


def parameters_in(old: Stored, cls: type) -> dict[str, Any]:
    """Return the parameters among an estimator's attributes. Newer ones keep their defaults."""
    names = inspect.signature(cls).parameters
    return {name: old.fields[name] for name in names if name in old.fields}


def from_attributes(
    record: EstimatorRecord, fields: Mapping[str, str], added: Mapping[str, Any] | None = None
) -> Upgrade:
    """Upgrade an estimator, which format 1 held as its attributes.

    ``fields`` names the field that each fitted attribute became. A fitted estimator also gets the
    fields in ``added``.
    """

    def upgrade(old: Stored) -> Stored:
        wanted = {each.name for each in record.fitted}
        new = {"parameters": parameters_in(old, record.cls)}
        for attribute, name in fields.items():
            if attribute in old.fields and name in wanted:
                new[name] = old.fields[attribute]
        if record.is_fitted(new):
            new |= added or {}
        return Stored(record.name, new)

    return upgrade

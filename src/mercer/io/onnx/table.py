"""A ``Preprocessor`` as ONNX nodes: from the graph's inputs to the rows that the model takes."""

from collections.abc import Collection
from dataclasses import replace
from functools import singledispatch

import numpy as np

from mercer.io.onnx.categories import blanks_as_nan, category_codes
from mercer.io.onnx.graph import DOUBLE, STRING, Graph, Kind, refuse
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.schema import dates
from mercer.tables.schema.category_column import CategoryColumn
from mercer.tables.schema.cells import numbers_among
from mercer.tables.schema.columns import Column, FeatureSpec, UnusedColumn
from mercer.tables.schema.date_column import DateColumn
from mercer.tables.schema.number_columns import DurationColumn, NumberColumn, TimeColumn
from mercer.tables.schema.scalar_column import ScalarColumn

_SECONDS_PER_DAY = 86400.0


def input_kind(column: Column) -> str:
    """Return the kind of a column's input, or "" if it has none.

    A column that the cleaning left out keeps its input, so that the inputs do not depend on which
    columns happened to vary in training.
    """
    if isinstance(column, UnusedColumn):
        return column.input_kind
    return column.kind if column.width else ""


def _parts(column: Column) -> list[Column]:
    """Return a mixed column as two, its numbers and its rests. Any other is its only part."""
    if not isinstance(column, ScalarColumn) or column.rest is None:
        return [column]
    return [replace(column, rest=None), replace(column.rest, name=f"{column.name} (category)")]


def input_columns(preprocessor: Preprocessor | None) -> list[Column]:
    """Return the columns of a frame that the graph takes."""
    columns = preprocessor.schema.columns if preprocessor else ()
    return [part for column in columns for part in _parts(column) if input_kind(part)]


def column_inputs(columns: list[Column], outputs: Collection[str]) -> dict[str, Kind]:
    """Return an input for each column. A name that is empty or taken gains an underscore."""
    inputs: dict[str, Kind] = {}
    own_names = {str(column.name) for column in columns}
    for column in columns:
        name = str(column.name)
        if not name or name in outputs or name in inputs:
            name += "_"
            while name in own_names or name in inputs:
                name += "_"
        inputs[name] = STRING if input_kind(column) == "category" else DOUBLE, ["rows"]
    return inputs


@singledispatch
def _read(column: Column, graph: Graph, entries: str) -> str:
    """Return ``column.read``, for times given in seconds. Each class registers its nodes."""
    refuse(f"the {column.kind} column {column.name!r}", "Fit the model without that column")


@_read.register
def _numbers(column: NumberColumn | DurationColumn, graph: Graph, entries: str) -> str:
    return entries


@_read.register
def _categories(column: CategoryColumn, graph: Graph, entries: str) -> str:
    return category_codes(graph, column, entries)


@_read.register
def _times(column: TimeColumn, graph: Graph, entries: str) -> str:
    return graph("Div", entries, _SECONDS_PER_DAY)


@_read.register
def _dates(column: DateColumn, graph: Graph, entries: str) -> str:
    days = graph("Div", entries, _SECONDS_PER_DAY)
    if not column.blanks_far_dates:
        return days
    bounds = graph("GreaterOrEqual", days, dates.EARLIEST), graph("Less", days, dates.LATEST)
    return graph("Where", graph("And", *bounds), days, np.nan)


def _imputed_sources(preprocessor: Preprocessor) -> list[int]:
    """Return the positions of the user's columns whose blanks Mercer averages over."""
    imputer = preprocessor.imputer
    return [] if imputer is None else imputer.sources(preprocessor.schema).tolist()


def read_columns(graph: Graph, preprocessor: Preprocessor, inputs: Collection[str]) -> str:
    """Return a matrix with one number for each entry of the inputs that the model uses."""
    columns = input_columns(preprocessor)
    imputed = [preprocessor.schema.columns[k].name for k in _imputed_sources(preprocessor)]

    def read(column: Column, name: str) -> str:
        numbers = _read(column, graph, name)
        if not isinstance(column, CategoryColumn) or column.name not in imputed:
            return numbers
        return blanks_as_nan(graph, column, name, numbers)

    pairs = zip(columns, inputs, strict=True)
    numbers = [read(column, name) for column, name in pairs if column.width]
    return graph("Concat", *(graph("Unsqueeze", each, [1]) for each in numbers), axis=1)


def _without_missing_codes(graph: Graph, columns: list[Column], X: str) -> str:
    codes = [
        numbers_among(each.missing) if isinstance(each, NumberColumn) else [] for each in columns
    ]
    for place in range(max(map(len, codes))):
        row = [own[place] if place < len(own) else np.nan for own in codes]
        X = graph("Where", graph("Equal", X, row), np.nan, X)
    return X


def has_blanks(graph: Graph, preprocessor: Preprocessor, X: str) -> str:
    """Return ``preprocessor.has_blanks`` as a column, from one number for each entry."""
    sources, schema = _imputed_sources(preprocessor), preprocessor.schema
    if columns := [column for column in input_columns(preprocessor) if column.width]:
        X, names = _without_missing_codes(graph, columns, X), [each.name for each in columns]
        sources = [names.index(schema.columns[source].name) for source in sources]
    return graph("IsNaN", graph("ReduceSum", graph.columns(X, sources), [1]))


def _remainder(graph: Graph, value: str, divisor: float) -> str:
    """Return NumPy's remainder. Mod's has the sign of the value."""
    remainder = graph("Mod", value, divisor, fmod=1)
    return graph(
        "Where", graph("Less", remainder, 0.0), graph("Add", remainder, divisor), remainder
    )


def _weekday(graph: Graph, days: str) -> str:
    """Return the weekday, with Monday as 0, without Floor, which older runtimes lack in float64."""
    fraction = graph("Mod", days, 1.0, fmod=1)
    shift = graph("Where", graph("Less", fraction, 0.0), 2.0, 3.0)
    weekday = _remainder(graph, graph("Add", graph("Sub", days, fraction), shift), 7.0)
    return graph("Where", graph("IsNaN", days), -1.0, weekday)


def _derived_feature(graph: Graph, spec: FeatureSpec, numbers: str) -> str:
    """Return the feature for one of a ``ScalarColumn``'s specs after the first."""
    if spec.role == "missing":
        return graph("Cast", graph("IsNaN", numbers), to=DOUBLE)
    if spec.role == "code":
        return _weekday(graph, numbers)
    phase = _remainder(graph, graph("Div", numbers, dates.DAYS_PER_CYCLE[spec.cycle]), 1.0)
    if spec.role == "number":
        return phase
    return graph("Sin", graph.affine(phase, 2 * np.pi, 0 if spec.role == "sine" else np.pi / 2))


def _encoded(graph: Graph, columns: list[Column], X: str) -> str:
    X = _without_missing_codes(graph, columns, X)
    further: list[str] = []
    sources: list[int] = []
    levels: list[int] = []
    for position, column in enumerate(columns):
        if column.specs[0].role == "indicator":
            sources += [position] * column.width
            levels += range(column.width)
        else:
            first = len(columns) + len(further)
            if column.width > 1:
                numbers = graph.columns(X, [position])
                further += [_derived_feature(graph, spec, numbers) for spec in column.specs[1:]]
            sources += [position, *range(first, len(columns) + len(further))]
            levels += [-1] * column.width
    X = graph.columns(graph("Concat", X, *further, axis=1), sources)
    if max(levels) < 0:
        return X
    indicators = graph("Cast", graph("Equal", X, np.array(levels, float)), to=DOUBLE)
    return graph("Where", np.array(levels) >= 0, indicators, X)


def preprocessed_rows(graph: Graph, preprocessor: Preprocessor, X: str) -> str:
    """Return the encoded and scaled rows, from one number for each entry."""
    if columns := [column for column in input_columns(preprocessor) if column.width]:
        X = _encoded(graph, columns, X)
    if scaling := preprocessor.features:
        # A graph cannot refuse a missing exposure, so its prediction is NaN.
        is_exposure = np.arange(len(scaling.fill)) == preprocessor.exposure
        X = graph("Where", graph("IsNaN", X), np.where(is_exposure, np.nan, scaling.fill), X)
        X = graph("Mul", graph("Sub", X, scaling.centre), scaling.factor)
        if scaling.knee is not None:
            within = graph.clipped(X, -scaling.knee, scaling.knee)
            excess = graph("Log", graph("Add", graph("Abs", graph("Sub", X, within)), 1.0))
            X = graph("Add", within, graph("Mul", graph("Sign", X), excess))
    return X


def in_units(graph: Graph, preprocessor: Preprocessor, scores: str) -> str:
    """Return ``preprocessor.in_units(scores)``."""
    targets = preprocessor.targets
    if targets is None:
        return scores
    scores = graph("Div", scores, np.where(targets.factor > 0, targets.factor, np.inf))
    scores = graph("Add", scores, targets.centre)
    return (
        scores
        if preprocessor.lower_bounds is None
        else graph("Max", scores, preprocessor.lower_bounds)
    )

"""A ``Preprocessor`` as ONNX nodes: from the graph's inputs to the rows that the model takes."""

from collections.abc import Collection

import numpy as np

from mercer.io.onnx.categories import category_codes
from mercer.io.onnx.graph import DOUBLE, STRING, Graph, Kind
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.schema import dates
from mercer.tables.schema.cells import numbers_among
from mercer.tables.schema.columns import Column

_SECONDS_PER_DAY = 86400.0


def used_columns(preprocessor: Preprocessor | None) -> list[Column]:
    """Return the columns of a frame that the model reads."""
    if preprocessor is None:
        return []
    return [column for column in preprocessor.schema.columns if column.width]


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
        inputs[name] = STRING if column.kind == "category" else DOUBLE, ["rows"]
    return inputs


def _read(graph: Graph, column: Column, cells: str) -> str:
    """Return ``column.read`` or ``column.codes``. All times arrive in seconds."""
    if column.kind == "category":
        return category_codes(graph, column, cells)
    if column.kind in ("date", "time"):
        cells = graph("Div", cells, _SECONDS_PER_DAY)
    if column.blanks_far_dates:
        is_near = graph(
            "And",
            graph("GreaterOrEqual", cells, dates.EARLIEST),
            graph("Less", cells, dates.LATEST),
        )
        cells = graph("Where", is_near, cells, np.nan)
    return cells


def read_columns(graph: Graph, columns: list[Column], inputs: Collection[str]) -> str:
    """Return a matrix with one number for each cell of these inputs."""
    numbers = [_read(graph, column, name) for column, name in zip(columns, inputs, strict=True)]
    return graph("Concat", *(graph("Unsqueeze", each, [1]) for each in numbers), axis=1)


def _without_missing_codes(graph: Graph, columns: list[Column], X: str) -> str:
    codes = [numbers_among(each.missing) if each.kind == "number" else [] for each in columns]
    for place in range(max(map(len, codes))):
        row = [own[place] if place < len(own) else np.nan for own in codes]
        X = graph("Where", graph("Equal", X, row), np.nan, X)
    return X


def _remainder(graph: Graph, value: str, divisor: float) -> str:
    """Return NumPy's remainder. Mod's has the sign of the value."""
    remainder = graph("Mod", value, divisor, fmod=1)
    return graph(
        "Where", graph("Less", remainder, 0.0), graph("Add", remainder, divisor), remainder
    )


def _weekday(graph: Graph, days: str) -> str:
    """1970 began on a Thursday, and Monday is 0. Older runtimes have no Floor in float64."""
    fraction = graph("Mod", days, 1.0, fmod=1)
    shift = graph("Where", graph("Less", fraction, 0.0), 2.0, 3.0)
    weekday = _remainder(graph, graph("Add", graph("Sub", days, fraction), shift), 7.0)
    return graph("Where", graph("IsNaN", days), -1.0, weekday)


def _further_features(graph: Graph, column: Column, X: str, position: int) -> list[str]:
    """Return ``column.expand``, but for the number itself."""
    if column.kind == "category" or column.width == 1:
        return []
    numbers = graph.columns(X, [position])
    parts = []
    cycles = column.cycles
    is_coded_date = column.kind == "date" and column.is_coded
    if is_coded_date:
        parts.append(_weekday(graph, numbers))
        cycles = ("year",)
    for cycle in cycles:
        turns = _remainder(graph, graph("Div", numbers, dates.DAYS_PER_CYCLE[cycle]), 1.0)
        parts += [graph("Sin", graph.affine(turns, 2 * np.pi, lead)) for lead in (0, np.pi / 2)]
    if is_coded_date and "day" in column.cycles:
        parts.append(_remainder(graph, numbers, 1.0))
    if column.marks_missing:
        parts.append(graph("Cast", graph("IsNaN", numbers), to=DOUBLE))
    return parts


def _encoded(graph: Graph, columns: list[Column], X: str) -> str:
    X = _without_missing_codes(graph, columns, X)
    further: list[str] = []
    sources: list[int] = []
    levels: list[int] = []
    for position, column in enumerate(columns):
        if column.roles[0] == "indicator":
            sources += [position] * column.width
            levels += range(column.width)
        else:
            first = len(columns) + len(further)
            further += _further_features(graph, column, X, position)
            sources += [position, *range(first, len(columns) + len(further))]
            levels += [-1] * column.width
    X = graph.columns(graph("Concat", X, *further, axis=1), sources)
    if max(levels) < 0:
        return X
    indicators = graph("Cast", graph("Equal", X, np.array(levels, float)), to=DOUBLE)
    return graph("Where", np.array(levels) >= 0, indicators, X)


def prepared_rows(graph: Graph, preprocessor: Preprocessor, X: str) -> str:
    """Return the encoded and scaled rows, from one number for each cell."""
    if columns := used_columns(preprocessor):
        X = _encoded(graph, columns, X)
    if scaling := preprocessor.features:
        X = graph("Where", graph("IsNaN", X), scaling.fill, X)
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
    return scores if preprocessor.floor is None else graph("Max", scores, preprocessor.floor)

"""The records of intervals, prediction sets, and what is near the training rows."""

import numpy as np

from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade
from mercer.io.model_files.record import Record, Stored, ValueRecord
from mercer.runtime.arrays import Floats
from mercer.uncertainty.bounds import BitPatterns, Ranges
from mercer.uncertainty.conformal import Intervals
from mercer.uncertainty.neighbours import Neighbourhood
from mercer.uncertainty.new_values import KnownCategories, WholeNumbers
from mercer.uncertainty.noise import Noise, NoiseFeatures
from mercer.uncertainty.prediction_sets import PredictionSets


def _are_alike(first: Floats, *others: Floats) -> bool:
    return first.ndim == 1 and all(other.shape == first.shape for other in others)


def _are_positions(columns: Floats) -> bool:
    return columns.dtype == np.int64 and bool((columns >= 0).all())


def _check_features(features: NoiseFeatures) -> None:
    need(features.knots.size and _are_alike(features.knots, features.ranks), "intervals")


def _check_intervals(intervals: Intervals) -> None:
    need(intervals.errors.size and _are_alike(intervals.errors, intervals.weights), "intervals")


def _check_sets(sets: PredictionSets) -> None:
    need(sets.codes.size and _are_alike(sets.nonconformity, sets.weights, sets.codes), "sets")


def _check_ranges(ranges: Ranges) -> None:
    need(_are_alike(ranges.columns, ranges.lows, ranges.highs, ranges.slopes), "ranges")
    need(_are_positions(ranges.columns), "ranges")


def _check_bits(bits: BitPatterns) -> None:
    need(_are_alike(bits.columns, bits.coef), "ranges")
    need(_are_positions(bits.columns), "ranges")


def _check_categories(known: KnownCategories) -> None:
    need(_are_alike(known.columns, known.owners) and _are_alike(known.lows, known.slopes), "ranges")
    need(known.owners.dtype == np.int64 and known.lows.size, "ranges")
    need(np.array_equal(np.unique(known.owners), np.arange(len(known.lows))), "ranges")
    need(_are_positions(known.columns), "ranges")


def _check_wholes(wholes: WholeNumbers) -> None:
    parts = wholes.zeros, wholes.steps, wholes.fills, wholes.knees, wholes.slopes
    need(_are_alike(wholes.columns, *parts) and (wholes.steps > 0).all(), "ranges")
    need(_are_positions(wholes.columns), "ranges")


def _check_neighbourhood(neighbourhood: Neighbourhood) -> None:
    shape: tuple[int, ...] = getattr(neighbourhood.centres, "shape", ())
    need(len(shape) == 2 and shape[0] and neighbourhood.spread > 0, "centres")


def _intervals_from_format_1(old: Stored) -> Stored:
    """Those were symmetric and unbounded, and knew nothing of ranks or distances."""
    fields = old.fields
    noise = None
    if fields["noise"] is not None:
        centre, factor = fields["prediction_scale"]
        unbent = {"knots": np.zeros(1), "ranks": np.zeros(1), "distance_scale": None}
        features = Stored("NoiseFeatures", {"centre": centre, "factor": factor, **unbent})
        parts = {"features": features, "model": fields["noise"]}
        noise = Stored("Noise", parts | {"least": 0.25, "power": fields["power"]})
    added = {"is_symmetric": True, "noise": noise, "far_scale": 0.0, "bounds": (-np.inf, np.inf)}
    return Stored("Intervals", {"errors": fields["errors"], "weights": fields["weights"], **added})


RECORDS: list[Record] = [
    ValueRecord(
        "NoiseFeatures",
        NoiseFeatures,
        ("centre", "factor", "knots", "ranks", "distance_scale"),
        check=_check_features,
    ),
    ValueRecord("Noise", Noise, ("features", "model", "least", "power")),
    ValueRecord(
        "Intervals",
        Intervals,
        ("errors", "weights", "is_symmetric", "noise", "far_scale", "bounds"),
        check=_check_intervals,
    ),
    ValueRecord(
        "PredictionSets",
        PredictionSets,
        ("surprises", "weights", "codes"),
        {"surprises": "nonconformity"},
        check=_check_sets,
    ),
    ValueRecord("Ranges", Ranges, ("columns", "lows", "highs", "slopes"), check=_check_ranges),
    ValueRecord("BitPatterns", BitPatterns, ("columns", "coef", "limit"), check=_check_bits),
    ValueRecord(
        "KnownCategories",
        KnownCategories,
        ("columns", "owners", "lows", "slopes"),
        check=_check_categories,
    ),
    ValueRecord(
        "WholeNumbers",
        WholeNumbers,
        ("columns", "zeros", "steps", "fills", "knees", "slopes"),
        check=_check_wholes,
    ),
    ValueRecord(
        "Neighbourhood",
        Neighbourhood,
        ("centres", "limit", "spread", "ranges", "bits", "categories", "wholes"),
        check=_check_neighbourhood,
    ),
]

FROM_FORMAT_1: dict[str, Upgrade] = {"Intervals": _intervals_from_format_1}

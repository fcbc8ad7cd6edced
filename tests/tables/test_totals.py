"""A row is a total only if the arithmetic proves it."""

import numpy as np
import pandas as pd
import pytest

from mercer.tables.totals import find_totals


def houses(seed, n_rows=120):
    """Half of the numbers are close to their mean in every row, as a town's coordinates are."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "state": random.choice(["Good", "Average", "Poor"], n_rows),
            "lat": random.normal(51.5, 0.02, n_rows).round(4),
            "lon": random.normal(-120.1, 0.02, n_rows).round(4),
            "rooms": random.integers(1, 7, n_rows),
            "price": random.uniform(1e5, 9e5, n_rows).round(),
        }
    )


def with_rows(frame, *rows):
    return pd.concat([frame, pd.DataFrame(rows)], ignore_index=True)


@pytest.mark.parametrize("label", ["Average", "All", "Total", None])
@pytest.mark.parametrize("n_marked", [1, 3, 40])
def test_a_label_or_an_empty_cell_is_no_proof(label, n_marked):
    for seed in range(8):
        frame = houses(seed).replace("Average", "Fair")
        frame.loc[119 - 2 * np.arange(n_marked), "state"] = label
        assert not find_totals(frame).any()
        assert not find_totals(frame[["state", "rooms"]]).any()


def test_true_sums_and_means_are_found_beside_a_grade_named_average():
    frame = houses(0)
    numbers = frame.iloc[:, 1:]
    sums, means = (
        {"state": "Total", **numbers.sum()},
        {"state": "Average", **numbers.mean().round(2)},
    )
    for rows in ([sums], [means], [sums, means], [means, sums]):
        found = find_totals(with_rows(frame, *rows)).nonzero()[0]
        assert found.tolist() == list(range(120, 120 + len(rows)))


def test_a_sum_may_differ_by_the_rounding_of_its_parts_and_no_more():
    exact = np.random.default_rng(0).uniform(1, 50, 80)
    frame = pd.DataFrame({"place": "here", "x": exact.round(1)})
    assert find_totals(with_rows(frame, {"place": "Total", "x": round(exact.sum(), 1)}))[-1]
    assert not find_totals(with_rows(frame, {"place": "Total", "x": round(exact.sum() + 5, 1)}))[-1]

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mercer.tables.scaling import Scaling
from mercer.tables.schema.schema import Schema


def encoded(cells):
    frame = pd.DataFrame({"c": cells})
    return Schema.fit(frame).encode(frame)


def test_categories_ignore_case_spaces_and_words_seen_once():
    table = Schema.fit(pd.DataFrame({"c": ["Red", " red ", "BLUE", "blue", "odd", None]}))
    assert table.columns[0].categories == ("blue", "red")
    new = pd.DataFrame({"other": 1, "c": ["RED", "green", "n/a"]})
    assert_array_equal(table.encode(new), [[0, 1], [0, 0], [0, 0]])


def test_codes_stay_categories_as_floats_and_from_polars():
    codes = [0, 1, 0, 1]
    from_polars = pl.DataFrame({"c": list(map(str, codes))}).cast(pl.Categorical)
    for frame in (pd.DataFrame({"c": pd.Categorical(codes)}), from_polars):
        matrix = Schema.fit(frame).encode(pd.DataFrame({"c": [1, 0, None]}))
        assert_array_equal(matrix, [[0, 1], [1, 0], [0, 0]])


def test_numbers_as_text_are_numbers_and_missing_ones_are_marked():
    assert_array_equal(
        encoded(["1.5", " 2", "N/A", None]), [[1.5, 0], [2, 0], [np.nan, 1], [np.nan, 1]]
    )
    assert_array_equal(encoded([True, None, False]), [[1, 0], [np.nan, 1], [0, 0]])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"{k},500" for k in range(1, 30)], "row 0 has '1,500'"),
        ([1.0, np.inf], "row 1 has"),
        (["01/02/2024", "03/04/2024"], "day or the month"),
    ],
)
def test_unreadable_cells_are_named(cells, cause):
    with pytest.raises(ValueError, match=f"olumn 'c'.*{cause}"):
        encoded(cells)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d"]
)
def test_dates_read_the_same_in_any_spelling(spelling):
    dates = pd.Series(pd.date_range("2023-01-01", periods=90, freq="5D"))
    expected = encoded(dates)
    assert expected.shape == (90, 5)  # The day, and the phases of the year and the week.
    assert expected[0, 0] == 19358
    assert_allclose(encoded(dates.dt.strftime(spelling)), expected)


def test_identifiers_drop_out_and_columns_match_by_name():
    frame = pd.DataFrame({"id": ["ab", "cd", "ef"], "x": [1, 2, 3], "z": [4, 5, 6]})
    table = Schema.fit(frame)
    assert_array_equal(table.encode(frame[["z", "x"]]), frame[["x", "z"]])
    assert_array_equal(
        Schema.fit(pl.DataFrame(frame.to_dict("list"))).encode(frame), frame[["x", "z"]]
    )
    with pytest.raises(ValueError, match=r"lacks the columns \['z'\]"):
        table.encode(frame[["x"]])


def test_scaling_sees_only_weighted_rows_and_fills_with_their_mean():
    X = np.array([[1, 0.1, 1e-200], [3, 0.1, 3e-200], [np.nan, 0.1, 2e-200], [1e9, 7, 1]])
    scaled = Scaling.fit(X, np.array([1.0, 1, 1, 0])).apply(X)
    assert_allclose(scaled[:3], [[-1, 0, -(1.5**0.5)], [1, 0, 1.5**0.5], [0, 0, 0]], atol=1e-12)
    assert scaled[3, 1] == 0


def test_sparse_rows_stay_sparse():
    X = sparse.csr_array([[0, -4.0], [2, 0], [1, np.nan]])
    scaled = Scaling.fit(X, np.ones(3)).apply(X)
    assert_array_equal(scaled.toarray(), [[0, -1], [1, 0], [0.5, 0]])


@pytest.mark.parametrize(
    "cells",
    [["3 kg", "-4.5kg", "6 KG"], ["$3", "-$4.50", "$ 6"], ["3%", "\N{MINUS SIGN}4.5 %", "6%"]],
)
def test_one_unit_is_read_and_another_is_missing(cells):
    table = Schema.fit(pd.DataFrame({"c": cells}))
    assert_array_equal(table.encode(pd.DataFrame({"c": cells})), [[3], [-4.5], [6]])
    with pytest.warns(UserWarning, match="row 0 has '3 lb'"):
        assert np.isnan(table.encode(pd.DataFrame({"c": ["3 lb"]})))


@pytest.mark.parametrize(
    "cells",
    [["06:00", "18:30"], ["6.00.00", "18.30.00"], ["6:00 AM", "6:30 PM"], ["6AM", "6:30pm"]],
)
def test_times_of_day_are_shares_of_a_day(cells):
    assert_allclose(encoded(cells)[:, 0], [0.25, 18.5 / 24])


def test_options_settle_date_order_and_missing_codes():
    frame = pd.DataFrame({"d": ["01/02/70", "03/02/70"], "x": [-200.0, 4], "w": ["2", "Unknown"]})
    for day_first, days in ((True, [31, 33]), (False, [1, 60])):
        table = Schema.fit(frame, ("-200", "unknown"), day_first)
        assert_array_equal(table.encode(frame)[:, 0], days)
        assert_array_equal(table.encode(frame)[:, -4:], [[np.nan, 1, 2, 0], [4, 0, np.nan, 1]])
    assert table.encode(frame.assign(d="1970-01-11"))[0, 0] == 10


def test_a_bare_number_is_not_taken_for_a_percentage():
    table = Schema.fit(pd.DataFrame({"c": ["50%", "(20%)"]}))
    with pytest.raises(ValueError, match=r"in %, but row 0 has '0\.5'"):
        table.encode(pd.DataFrame({"c": [0.5]}))


@pytest.mark.parametrize("spelling", ["%b-%y", "%B %Y", "%m/%Y", "%Y-%m"])
def test_months_are_dates(spelling):
    months = pd.Series(pd.date_range("2021-01-01", periods=30, freq="MS"))
    assert_allclose(encoded(months.dt.strftime(spelling)), encoded(months))


def test_a_change_of_date_order_is_refused():
    table = Schema.fit(pd.DataFrame({"c": ["25/12/2023", "26/12/2023"]}))
    with pytest.raises(ValueError, match="another order"):
        table.encode(pd.DataFrame({"c": ["12/25/2024"]}))

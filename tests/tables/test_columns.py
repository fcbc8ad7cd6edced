"""How the columns of a data frame are inferred and encoded, and how new data are checked."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mercer import Ridge, Tuned
from mercer.io.model_files import records
from mercer.io.model_files.record import Stored
from mercer.tables.schema import schema as schema_module
from mercer.tables.schema.category_column import CategoryColumn
from mercer.tables.schema.cells import without
from mercer.tables.schema.date_column import DateColumn
from mercer.tables.schema.number_columns import TimeColumn
from mercer.tables.schema.schema import Schema
from tests.conftest import houses


def column(cells):
    return pd.DataFrame({"c": cells})


def schema_of(cells, **options):
    return Schema.fit(column(cells), **options)


def first_numbers(cells):
    return schema_of(cells).encode(column(cells))[:, 0]


def days(*dates):
    return np.array(dates, "M8[s]").astype(float) / 86400


@pytest.mark.parametrize(
    "levels",
    [
        ["1st", "2nd", "3rd", "4th", "5th"],
        ["< 50 eur", "50 - 99 eur", "> 99 eur"],
        ["direct", "1 change", "2 changes", "3 changes"],
        ["06:10", "09:15", "00:40 3 may", "01:05 9 may"],
        ["1.2.3", "1.10.0", "2.0.1"],
        [f"{k}{letter}" for k in range(1, 30) for letter in "acdf"],
        [f"shop{k}" for k in range(400)],
    ],
)
def test_text_that_is_not_all_numbers_is_categories_however_many(levels):
    table = schema_of(levels * 3)
    assert (table.columns[0].categories, table.notes) == (tuple(sorted(levels)), ())


def test_codes_with_leading_zeros_are_categories_even_once_the_zeros_are_lost():
    codes = [f"{k * 397:05}" for k in range(150)]
    table = schema_of(codes * 2)
    matrix = table.encode(column(codes))
    assert (matrix.sum(axis=0) == 1).all()
    assert_array_equal(table.encode(column(list(map(float, codes)))), matrix)
    assert schema_of([*map(str, range(99)), "07"]).columns[0].kind == "number"


@pytest.mark.parametrize(
    "levels", [["BB", "Bb", "bb"], ["C", "c", "D", "d"], ["RRYY", "RrYy", "rryy"], ["MW", "mW"]]
)
def test_codes_that_differ_in_case_stay_apart(levels):
    assert schema_of(levels * 5).columns[0].categories == tuple(sorted(levels))


@pytest.mark.parametrize(
    "cells", [["Yes", "yes", "No", "NO"] * 5, ["F"] * 20 + ["M"] * 20 + ["f", "m", "m"]]
)
def test_rare_spellings_are_one_with_a_note_unless_declared(cells):
    table = schema_of(cells)
    assert table.width == 2
    assert "are read as one" in table.notes[0]
    assert schema_of(pd.Categorical([*cells, "NA"])).width == 5


def test_an_identifier_is_noted():
    frame = pd.DataFrame({"said": [f"AB-{k}" for k in range(40)], "x": range(40)})
    assert "'said' is left out" in Schema.fit(frame).notes[0]


def test_one_error_lists_every_ambiguity():
    frame = pd.DataFrame(
        {
            "a": [*map(str, range(29)), "1,234"],
            "fine": range(30),
            "b": [f"0{k % 9 + 1}/02/2020" for k in range(30)],
        }
    )
    with pytest.raises(ValueError, match=r"'a'.*'1,234'.*missing_values.*\n.*'b'.*day_first"):
        Schema.fit(frame)


def test_one_column_of_dates_settles_the_order_of_another():
    frame = pd.DataFrame({"a": ["01/02/2020", "03/02/2020"], "b": ["25/02/2020", "26/02/2020"]})
    assert_allclose(Schema.fit(frame).encode(frame)[:, 0], days("2020-02-01", "2020-02-03"))


def test_a_code_for_missing_is_decided_for_each_column():
    frame = pd.DataFrame(
        {"wet": [-999, -999, 41.5, 44, 47], "full": range(5), "owed": [-999, -999, -1500, 20, 800]}
    )
    table = Schema.fit(frame)
    assert "values of 'wet', so" in table.notes[0]
    assert_array_equal(table.encode(frame[:1].assign(full=-999)), [[np.nan, 1, np.nan, -999]])
    assert_array_equal(Schema.fit(frame, finds_codes=False).encode(frame), frame)


@pytest.mark.parametrize(("code", "unit"), [("(999)", ""), ("999-", ""), ("-999 kg", " kg")])
def test_a_code_for_missing_is_blanked_however_it_is_spelled(code, unit):
    cells = [code, code, *(f"{k}.5{unit}" for k in range(30))]
    table = schema_of(cells)
    assert "read as missing" in table.notes[0]
    assert_array_equal(table.encode(column(cells[1:3])), [[np.nan, 1], [0.5, 0]])


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["58:15", "1:01:05", "31:00"], [3495, 3665, 1860]),
        (["1:23.5", "12:01.25"], [83.5, 721.25]),
        (["30:15:00", "2:00:30"], [108900, 7230]),
        (["2h 5m", "45m", "26h"], [7500, 2700, 93600]),
        (["1 day, 2:00:00", "3:00:00"], [93600, 10800]),
        (["PT1H30M", "PT45S"], [5400, 45]),
        (pd.to_timedelta([90, 100000], "s"), [90, 100000]),
    ],
)
def test_durations_are_seconds(cells, seconds):
    assert_allclose(first_numbers(cells), seconds)


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (["07/23/51", "11/30/88", "01/19/02"], ["1951-07-23", "1988-11-30", "2002-01-19"]),
        (["20190304T061500", "20200101T000000"], ["2019-03-04T06:15", "2020-01-01"]),
        (["2021Q3", "Q1 2022"], ["2021-07-01", "2022-01-01"]),
        (["1st March 2020", "22nd May 2021"], ["2020-03-01", "2021-05-22"]),
        (["14/Mar/2020:10:00:00 +0100"] * 2, ["2020-03-14T09:00"] * 2),
    ],
)
def test_dates_in_other_spellings(cells, dates):
    assert_allclose(first_numbers(cells), days(*dates), rtol=1e-12)


def test_a_date_that_means_never_is_marked():
    cells = ["2020-05-01", "9999-12-31", "2020-05-03"]
    table = schema_of(cells)
    assert_array_equal(table.encode(column(cells)), [[18383, 0], [np.nan, 1], [18385, 0]])
    assert "9999-12-31" in table.notes[0]


def test_money_as_ledgers_write_it():
    assert_array_equal(
        first_numbers(["$1,250.50", "($20.00)", "$ -", "$7.25-"]), [1250.5, -20, 0, -7.25]
    )
    assert_array_equal(first_numbers(["$12k", "$7.5K"]), [12, 7.5])


@pytest.mark.parametrize("n_rows", [3, 30])
@pytest.mark.parametrize("spell", [pd.Series, lambda stamps: stamps.astype(str)])
def test_times_may_change_their_zone_but_not_lose_or_gain_one(spell, n_rows):
    naive = pd.date_range("2022-03-01", periods=n_rows, freq="7h")
    aware = naive.tz_localize("Asia/Tokyo")
    table = schema_of(spell(aware))
    moved = column(spell(aware.tz_convert("UTC")))
    assert_allclose(table.encode(moved), table.encode(column(aware)), atol=1e-9)
    for old, new in ((aware, naive), (naive, aware)):
        with pytest.raises(ValueError, match=r"Column 'c' holds times with.* a zone"):
            schema_of(spell(old)).encode(column(spell(new)))


def test_new_data_are_checked_in_python():
    frame = houses(60)
    X = frame[["area", "zone"]]
    model = Tuned(Ridge(), {"alpha": [1]}, cv=2).fit(X, frame["price"])
    with pytest.warns(UserWarning, match=r"Column 'zone'.* in 60 of 60 rows") as caught:
        together = model.predict(X.assign(zone="west"))
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="such as 'west' in row 0"):
        assert_allclose(model.predict(X[:1].assign(zone="west")), together[:1])
    with pytest.warns(UserWarning, match="'area' are empty"):
        model.predict(X.assign(area=np.nan))


def test_a_column_of_format_1_reads_as_it_did():
    assert CategoryColumn("c", ("aa",)).codes(pd.Series(["AA", "Aa"])).tolist() == [0, 0]
    assert_allclose(TimeColumn("c").read(pd.Series(["59:30"])), [59.5 / 24])
    born = DateColumn("c", date_format="%m/%d/%y")
    cells = pd.Series(["03/15/55", "2020-01-01 01:00+01:00"])
    assert_allclose(born.read(cells), days("2055-03-15", "2020-01-01"))


@pytest.mark.parametrize(("cycles", "width"), [((), 1), (("day",), 3)])
def test_an_old_record_of_times_keeps_its_cycles(cycles, width):
    old = {"name": "c", "kind": "time", "missing": (), "marks_missing": False, "unit": ""}
    new = records.upgrade(2, Stored("Column", old | {"cycles": cycles}))
    assert records.build(new).width == width


def test_codes_and_the_roles_of_the_matrix():
    frame = pd.DataFrame(
        {
            "x": [1, None, 3, 4, 5, 6],
            "k": ["a", "b", "b", "b", "a", None],
            "t": pd.date_range("2024-01-01", periods=6, freq="30h"),
        }
    )
    table = Schema.fit(frame, as_codes=True)
    roles = ["number", "missing", "code", "day", "code", "sine", "cosine", "number"]
    assert table.features == tuple(
        zip([0, 0, 1, 2, 2, 2, 2, 2], roles, [0, 0, 2, 0, 7, 0, 0, 0], strict=True)
    )
    matrix = table.encode(frame)
    assert_array_equal(matrix[:, 2], [1, 0, 0, 0, 1, -1])
    assert_array_equal(matrix[:, 4], frame["t"].dt.day_of_week)
    assert_allclose(matrix[:, 7], frame["t"].dt.hour / 24)


@pytest.mark.parametrize("as_codes", [False, True])
def test_a_few_rows_are_encoded_as_many_are(as_codes):
    frame = houses(40).assign(
        flag=pd.array([True, None] * 20, "boolean"),
        kind=pd.Categorical([1, 2, None, 2] * 10),
        took=pd.to_timedelta(range(40), "min"),
        day=lambda each: each["sold"].dt.strftime("%d/%m/%Y"),
    )
    table = Schema.fit(frame, as_codes=as_codes)
    assert_allclose(table.encode(frame[2:7]), table.encode(frame)[2:7])


def test_many_levels_make_a_sparse_matrix(monkeypatch):
    X = houses(400)[["area", "age", "sold"]].assign(shop=[f"s{k % 100}" for k in range(400)])
    dense = Schema.fit(X).encode(X)
    monkeypatch.setattr(schema_module, "_MAX_DENSE_CELLS", 0)
    matrix = Schema.fit(X).encode(X)
    assert sparse.issparse(matrix)
    assert_array_equal(matrix.toarray(), dense)


@pytest.mark.parametrize(("cell", "number"), [("90+", 90), ("<0.1", 0.1), (">= 75", 75)])
def test_a_limit_among_many_numbers_is_its_number(cell, number):
    X = pd.DataFrame({"level": [cell, *map(str, range(20, 70))]})
    table = Schema.fit(X)
    assert table.encode(X)[:, 0].tolist() == [number, *range(20, 70)]
    assert "the rest as a category" in table.notes[0]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["12.5K", "3.25M", "1B", "640"], [12500, 3.25e6, 1e9, 640]),
        (["$950", "$1.5k", "($2k)"], [950, 1500, -2000]),
        (["5", "6", "7 b"], [5, 6, 7]),
    ],
)
def test_endings_multiply_where_the_column_shows_it(cells, numbers):
    assert_allclose(first_numbers(cells), numbers)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"])
def test_a_zone_may_be_named(spelling):
    stamp = pd.Timestamp("2023-01-25 14:30").strftime(spelling)
    cells = [f"{stamp} {zone}" for zone in ("UTC", "EST", "CEST")]
    expected = days("2023-01-25T14:30", "2023-01-25T19:30", "2023-01-25T12:30")
    assert_allclose(first_numbers(cells), expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", [int, str])
def test_months_written_as_numbers_are_dates_in_time_order(dtype):
    months = pd.date_range("1998-01-01", periods=48, freq="MS")
    X = pd.DataFrame({"Unnamed: 0": months.strftime("%Y%m").astype(int).astype(dtype)})
    dataset = Tuned(Ridge()).read(X, np.sin(np.arange(48)))
    assert_allclose(dataset.encoded[:, 0], days(*months))
    assert_array_equal(dataset.dependence.times, range(48))


def test_a_date_in_another_format_is_read_in_any_batch():
    matrix = schema_of(["2020-05-01", "2020-05-03"]).encode(column(["2020-05-01", "2 May 2020"]))
    assert_array_equal(matrix[:, 0], days("2020-05-01", "2020-05-02"))


@pytest.mark.parametrize("word", ["not rec.", "no  data", "no\N{NO-BREAK SPACE}data", " Gone"])
def test_a_missing_word_matches_the_cell_it_was_copied_from(word):
    assert without(pd.Series([word, "red"]), [word]).isna().tolist() == [True, False]


@pytest.mark.parametrize("dtype", [float, np.float32, str])
@pytest.mark.parametrize("codes", [[-999.9], [-9999.0], [-99.99], [-9999.0, -999.9]])
def test_nines_are_missing_whatever_their_decimals(codes, dtype):
    values = np.linspace(-5, 25, 40).round(1)
    values[:8] = np.resize(codes, 8)
    frame = pd.DataFrame({"air": values}).astype(dtype)
    table = Schema.fit(frame)
    assert np.isnan(table.encode(frame)[:, 0]).tolist() == [True] * 8 + [False] * 32
    assert len(table.notes) == len(codes)

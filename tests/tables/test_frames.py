"""Frames of pandas, Polars and Arrow, dicts as rows, and vectors in cells."""

import io
import json
import warnings
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mercer import MercerRegressor, Ridge, TableWarning, Tuned, export, load, save
from mercer.reports import effect_curves
from mercer.tables.schema.schema import Schema

N_ROWS = 60
RANDOM = np.random.default_rng(0)
CELLS = {
    "size": RANDOM.normal(size=N_ROWS).tolist(),
    "count": [None, *RANDOM.integers(0, 9, N_ROWS - 1).tolist()],
    "town": RANDOM.choice(["Ely", "Rye", "Wells"], N_ROWS).tolist(),
    "day": [date(2020, 1, 1) + timedelta(int(k)) for k in RANDOM.integers(0, 900, N_ROWS)],
    "at": [datetime(2020, 1, 1) + timedelta(hours=int(k)) for k in RANDOM.permutation(N_ROWS)],
    "took": [timedelta(hours=25, minutes=k) for k in range(N_ROWS)],
    "is_new": [True, False, None] * 20,
    "account": [None, *(2**62 + 1 + k % 3 for k in range(N_ROWS - 1))],
}
TABLE = pa.table(CELLS)
FRAME = pd.DataFrame(CELLS, dtype=object).convert_dtypes()
Y = np.array(CELLS["size"]) + (FRAME["town"] == "Ely").to_numpy(float)


def ridge():
    return Tuned(Ridge(), {"alpha": [1e-6]}, cv=2)


def with_type(name, kind):
    return TABLE.set_column(TABLE.column_names.index(name), name, pa.array(CELLS[name], kind))


@pytest.fixture(scope="module")
def model():
    return ridge().fit(FRAME, Y)


@pytest.mark.parametrize(
    "frame",
    [
        TABLE,
        TABLE.to_batches()[0],
        TABLE.to_pandas(types_mapper=pd.ArrowDtype),
        with_type("town", pa.string_view()).to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame(CELLS),
        FRAME.map(str, na_action="ignore").assign(account=FRAME["account"].astype("string")),
        TABLE.to_pylist(),
    ],
    ids=["table", "batch", "arrow_types", "string_view", "polars", "text", "dicts"],
)
def test_every_kind_of_frame_gives_one_model(frame, model):
    fitted = ridge().fit(frame, Y)
    assert fitted.feature_names_in_.tolist() == list(CELLS)
    assert_allclose(fitted.predict(frame), model.predict(FRAME), atol=1e-9)


def test_long_codes_and_arrow_dictionaries_are_categories():
    codes = pa.array([3, 1, 2] * 20).dictionary_encode()
    wide = [10**19 + 1 + k % 3 for k in range(N_ROWS)]
    table = TABLE.select(["account"]).append_column("coded", codes)
    frame = table.to_pandas(types_mapper=pd.ArrowDtype).assign(wide=wide, text=list(map(str, wide)))
    assert [len(column.categories) for column in Schema.fit(frame).columns] == [3] * 4


@pytest.mark.parametrize("name", ["collect", "to_pandas", "to_arrow", "keys", "chunks", "compute"])
def test_a_column_may_be_named_as_a_method_is(name):
    X = pd.DataFrame({name: CELLS["size"], "town": CELLS["town"]})
    assert_allclose(ridge().fit(X, Y).predict(X), Y, atol=1e-4)


@pytest.mark.parametrize("method", ["predict", "predict_interval", "is_unfamiliar"])
def test_dicts_and_series_are_rows_matched_by_name(model, method):
    answer, expected = getattr(model, method), getattr(model, method)(FRAME[:4])
    rows = [dict(reversed(row.items())) | {"other": 1} for row in TABLE.to_pylist()[:4]]
    assert_allclose(answer(rows), expected, atol=1e-9)
    for k, row in enumerate(rows):
        assert_allclose(answer(row), expected[[k]], atol=1e-9)
        assert_allclose(answer([FRAME.iloc[k, ::-1]]), expected[[k]], atol=1e-9)


def test_rows_of_an_unseen_category_are_flagged(model):
    with pytest.warns(UserWarning, match="'Bath'"):
        assert model.is_unfamiliar(FRAME[:12].assign(town="Bath")).all()


def test_a_dict_needs_every_key_and_is_one_row(model):
    row = TABLE.to_pylist()[1]
    with pytest.raises(ValueError, match=r"Row 1 lacks the columns \['town'\]"):
        model.predict([row, {name: row[name] for name in row if name != "town"}])
    with pytest.raises(ValueError, match="X has no rows"):
        model.predict(FRAME[:0])
    with pytest.raises(ValueError, match="one row, but its 'size'"):
        model.predict(CELLS)
    with pytest.raises(ValueError, match="one row, but its 'town'"):
        Schema.fit(FRAME[["town"]]).encode({"town": ["Ely", "Rye"]})
    with pytest.raises(ValueError, match="A dict is one row"):
        ridge().fit(CELLS, Y)


def test_one_index_in_two_orders_is_refused(model):
    y = pd.Series(Y)[::-1]
    for method in (ridge().fit, model.score, model.calibrate):
        with pytest.raises(ValueError, match="X and y have the same index in different orders"):
            method(FRAME, y)


def test_errors_name_the_users_class():
    X = RANDOM.normal(size=(20, 2))
    schema = MercerRegressor().read(X, X[:, 0]).schema
    with pytest.raises(ValueError, match="MercerRegressor is expecting 2"):
        schema.encode(X[:, :1])
    with pytest.raises(ValueError, match="MercerRegressor has no column names"):
        schema.encode({"a": 1, "b": 2})
    with pytest.raises(ValueError, match="MercerRegressor estimator requires y"):
        MercerRegressor().fit(X, None)


@pytest.mark.parametrize("name", ["hash", "id"])
@pytest.mark.parametrize("n_distinct", [2, N_ROWS])
def test_bytes_need_not_be_text(name, n_distinct):
    cells = [b"\xff\xfe" + bytes([65 + k % n_distinct]) for k in range(N_ROWS)]
    X = FRAME[["size"]].assign(**{name: cells})
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        assert ridge().fit(X, X["size"] + Y).score(X, X["size"] + Y) > 0.9


def test_a_column_that_was_empty_is_ignored():
    X = FRAME[["size"]].assign(remark=np.nan)
    schema = Schema.fit(X)
    assert_array_equal(schema.encode(X.assign(remark="late")), schema.encode(X))


VECTORS = RANDOM.normal(size=(N_ROWS, 4))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"v": list(VECTORS)}),
        pd.DataFrame({"v": map(str, VECTORS.tolist())}),
        pd.DataFrame({"v": map(str, map(tuple, VECTORS.tolist()))}),
        pd.DataFrame({"v": list(VECTORS.reshape(-1, 2, 2))}),
        pl.DataFrame({"v": VECTORS}),
        pa.table({"v": VECTORS.tolist()}).to_pandas(types_mapper=pd.ArrowDtype),
        pa.table({"v": VECTORS.reshape(-1, 2, 2).tolist()}),
    ],
    ids=["arrays", "text", "tuples", "matrices", "polars", "arrow", "nested"],
)
def test_a_vector_has_a_feature_for_each_position(frame):
    assert_array_equal(Schema.fit(frame).encode(frame), VECTORS)


def test_vectors_may_be_missing_or_of_different_lengths():
    frame = pd.DataFrame({"v": [[1.5, 2], None, [3], [4, None]]})
    schema, nan = Schema.fit(frame), np.nan
    expected = [[1.5, 2, 2, 0], [nan, nan, 0, 1], [3, nan, 1, 0], [4, nan, 2, 0]]
    assert_array_equal(schema.encode(frame), expected)
    assert "1 to 2 numbers" in schema.notes[0]


def test_a_word_among_vectors_is_missing():
    frame = pd.DataFrame({"v": ["failed", *VECTORS]})
    schema = Schema.fit(frame)
    assert "1 cell(s) hold no vector" in schema.notes[0]
    with pytest.warns(UserWarning, match="row 0 has something else"):
        assert_array_equal(schema.encode(frame)[:2], [[np.nan] * 4 + [1], [*VECTORS[0], 0]])


def test_lists_of_words_and_bands_are_categories():
    frame = pd.DataFrame({"tags": [["a", "b"], ["c"]] * 3, "band": ["[0, 5]", "[6, 9]"] * 3})
    schema = Schema.fit(frame)
    assert_array_equal(schema.encode({"tags": np.array(["c"]), "band": "[0, 5]"}), [[0, 1, 1, 0]])


def test_a_vector_is_one_column_of_a_model(tmp_path):
    X, y = FRAME[["size"]].assign(v=list(VECTORS)), VECTORS @ [1, -2, 0, 3] + FRAME["size"] / 9
    save(ridge().fit(X, y), tmp_path / "model.mercer")
    model = load(tmp_path / "model.mercer")
    assert_allclose(model.predict({"size": 9, "v": [1, 1, 1, 1]}), [3], atol=1e-4)
    assert model.feature_importances_.round().tolist() == [0, 1]
    assert [effect.name for effect in effect_curves(model, X)] == ["size"]
    with pytest.raises(ValueError, match="'v' holds vectors of 4 numbers, but row 0"):
        model.predict({"size": 0, "v": [1, 2, 3]})
    with pytest.raises(ValueError, match="vector column 'v'"):
        export(model, tmp_path / "model.onnx")


def test_a_list_of_lists_may_hold_vectors(model):
    rows = [[size, vector] for size, vector in zip(CELLS["size"], VECTORS.tolist(), strict=True)]
    y = VECTORS.sum(axis=1) + CELLS["size"]
    fitted = ridge().fit(rows, y)
    assert_allclose(fitted.predict(rows), y, atol=1e-4)
    assert fitted.explain(rows[:3]).values.shape == (3, 2)
    with pytest.raises(ValueError, match="rows of X have different lengths"):
        model.predict([[1, 2], [3]])
    with pytest.raises(ValueError, match="a vector in a cell, but Tuned takes numbers"):
        ridge().fit(VECTORS[:, :2], y).predict(rows)


def test_vectors_in_a_parquet_file(mercer_command):
    pd.DataFrame({"v": list(VECTORS), "y": VECTORS.sum(axis=1)}).to_parquet("d.parquet")
    mercer_command("fit", "d.parquet", "-t", "y", "-m", "ridge", "-o", "m")
    lines = mercer_command("predict", "m", "d.parquet").out.split()[1:]
    assert_allclose(list(map(float, lines)), VECTORS.sum(axis=1), atol=0.01)
    output = mercer_command("predict", "m", "d.parquet", "--copy", "v").out
    assert pd.read_csv(io.StringIO(output))["v"].map(json.loads).tolist() == VECTORS.tolist()

"""Numbers, dates and durations with words, flags or other units among them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mercer import MercerRegressor, Ridge, TableWarning, Tuned, export, load, save
from mercer.tables.schema.schema import Schema

NUMBERS = [f"{k}.5" for k in range(30)]


def column(cells):
    return pd.DataFrame({"c": cells})


@pytest.mark.parametrize(
    ("unit", "cell", "number", "rest"),
    [
        ("", "53.5 p", 53.5, "p"),
        ("", "-2.25e", -2.25, "e"),
        ("", "<0.1", 0.1, "<"),
        ("", "about 40", 40, "about"),
        ("", "V54", np.nan, "v54"),
        ("", "B-12", np.nan, "b-12"),
        ("", "10-20", np.nan, "10-20"),
        ("", "Refused", np.nan, "refused"),
        (" kmpl", "17.3 km/kg", 17.3, "km/kg"),
        ("%", "0.45", 0.45, "no unit"),
        (" ft2", "80 m2", 80, "m2"),
    ],
)
def test_a_cell_gives_its_number_and_the_rest_as_a_category(unit, cell, number, rest):
    frame = column([cell, cell, *(text + unit for text in NUMBERS)])
    schema = Schema.fit(frame)
    matrix = schema.encode(frame)
    assert_array_equal(matrix[:, 0], [number, number, *map(float, NUMBERS)])
    assert schema.feature_names[-1] == f"c={rest}"
    assert matrix[:, -1].tolist() == [1, 1] + [0] * 30
    assert "the rest as a category" in schema.notes[0]


def test_units_may_be_equally_common():
    frame = column([f"{text} {unit}" for text in NUMBERS for unit in ("kg", "lb", "st")])
    matrix = Schema.fit(frame, as_codes=True).encode(frame)
    assert_array_equal(matrix, [[float(text), k] for text in NUMBERS for k in range(3)])


@pytest.mark.parametrize("units", [("mW", "MW"), ("Mb", "MB")])
def test_units_that_differ_in_case_stay_apart(units):
    frame = column([f"{text} {unit}" for text in NUMBERS for unit in units])
    matrix = Schema.fit(frame, as_codes=True).encode(frame)
    assert_array_equal(matrix, [[float(text), k] for text in NUMBERS for k in range(2)])


@pytest.mark.parametrize("form", ["{}.7.0", "{}'11\""])
def test_cells_that_give_no_number_are_categories(form):
    assert Schema.fit(column([form.format(k) for k in range(30)] * 2)).columns[0].kind == "category"


def test_thousands_marks_need_not_be_commas():
    frame = column(["CHF 5'770.00", "CHF 950.50", "CHF 1'200'000.00"])
    assert Schema.fit(frame).encode(frame).tolist() == [[5770], [950.5], [1.2e6]]


def test_prose_is_no_identifier_whatever_its_name():
    texts = [f"the {k}th parcel was {'late' if k % 2 else 'early'}" for k in range(60)]
    X = pd.DataFrame({"id_comment": texts})
    assert Tuned(Ridge()).read(X, np.arange(60) % 2).schema.columns[0].kind == "text"


@pytest.mark.parametrize(
    ("cells", "kind"),
    [([f"2024-03-{k:02}" for k in range(1, 4)], "date"), (["31:10:00", "2:05:00"], "duration")],
)
def test_dates_and_durations_may_have_words_among_them(cells, kind):
    frame = column([*cells, "pending", "pending"])
    schema = Schema.fit(frame)
    assert schema.columns[0].kind == kind
    assert schema.encode(frame)[:, -1].tolist() == [0] * len(cells) + [1, 1]


@pytest.mark.parametrize("training", [NUMBERS, [*NUMBERS, "7 p", "none yet", "none yet"]])
@pytest.mark.parametrize("stray", ["lots", "12 lb"])
def test_a_new_stray_is_missing_with_a_warning_in_any_batch(training, stray):
    schema = Schema.fit(column(training))
    expected = schema.encode(column([None, "3"]))
    for n_strays in (1, 40):
        with pytest.warns(UserWarning, match=f"row 0 has '{stray}'") as caught:
            matrix = schema.encode(column([stray] * n_strays + ["3"]))
        assert len(caught) == 1
        assert_array_equal(matrix[[0, -1]], expected)


@pytest.mark.parametrize(("unit", "cell"), [("%", "0.45"), ("", "1,234"), ("", "inf")])
def test_a_new_number_on_an_unknown_scale_is_an_error(unit, cell):
    schema = Schema.fit(column([text + unit for text in NUMBERS]))
    with pytest.raises(ValueError, match=f"row 0 has '{cell}'"):
        schema.encode(column([cell]))


def test_decimal_commas_are_judged_on_the_whole_column():
    frame = column(["1,234", "2.500,75", "3,5 p", "4"])
    assert_array_equal(Schema.fit(frame).encode(frame)[:, 0], [1.234, 2500.75, 3.5, 4])


def test_a_model_learns_from_both_parts_and_saves(tmp_path):
    random = np.random.default_rng(0)
    numbers, is_flagged = random.uniform(0, 50, 200).round(1), random.random(200) < 0.3
    X = column([f"{x} e" if flag else str(x) for x, flag in zip(numbers, is_flagged, strict=True)])
    y = numbers + 20 * is_flagged
    with pytest.warns(TableWarning, match="'e' among its numbers"):
        model = Tuned(Ridge(), {"alpha": [1e-8]}).fit(X, y)
    save(model, tmp_path / "model.mercer")
    assert_allclose(load(tmp_path / "model.mercer").predict(X), y, atol=1e-5)


def test_an_export_takes_the_number_and_the_rest_as_two_inputs(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    X = column([*NUMBERS, "7 p", "9 p", "V54", "V54", None])
    with pytest.warns(TableWarning, match="among its numbers"):
        model = Tuned(Ridge(), {"alpha": [1]}).fit(X, np.arange(35))
    export(model, tmp_path / "model.onnx")
    inputs = {
        "c": np.array([*map(float, NUMBERS), 7, 9, np.nan, np.nan, np.nan]),
        "c (category)": np.array([""] * 30 + ["p", "p", "V54", "V54", ""], object),
    }
    predictions = runtime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)[0]
    assert_allclose(predictions, model.predict(X))


@pytest.mark.parametrize("model", [Tuned(Ridge(), {"alpha": [1e-3]}), MercerRegressor()])
def test_a_rare_word_in_place_of_a_number_is_not_imputed(model):
    numbers = np.random.default_rng(0).uniform(0, 10, 500).round(2)
    X, y = column([*map(str, numbers), *["V54"] * 4]), np.append(numbers, [12] * 4)
    with pytest.warns(TableWarning, match="among its numbers"):
        model.fit(X, y)
    assert model.predict(X[-1:]) == pytest.approx(12, abs=2)


def test_the_default_model_tells_two_units_apart():
    random = np.random.default_rng(0)
    numbers, is_imperial = random.uniform(10, 50, 400).round(1), random.random(400) < 0.3
    X = column([f"{x} {'lb' if lb else 'kg'}" for x, lb in zip(numbers, is_imperial, strict=True)])
    y = numbers * np.where(is_imperial, 0.4536, 1)
    with pytest.warns(TableWarning):
        model = MercerRegressor().fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.99

"""fit, predict, evaluate, inspect, export and compare."""

import base64
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import log_loss, r2_score

import mercer
from mercer.cli.arguments import MODELS
from mercer.io.tables import reading as tables
from tests.conftest import houses, regression_data
from tests.tables.examples import series

QUICK = "--set", "C=10", "--set", "gamma=0.05"


@pytest.fixture
def command(mercer_command):
    houses().to_csv("train.csv", index=False)
    houses(seed=1).to_csv("new.csv", index=False)
    return mercer_command


def table_in(result):
    return pd.read_csv(io.StringIO(result.out))


def test_a_regression_from_spreadsheet_to_predictions(command):
    summary = json.loads(
        command("fit", "train.csv", "-t", "Price", "-o", "m", *QUICK, "--json").out
    )
    assert (summary["model"], summary["why"]) == ("SVR", "the target is numeric")
    assert summary["columns"]["id"] == "left out: an identifier"
    assert summary["cv_score"] > 0.9 > 0.01 > abs(summary["baseline_score"])
    assert (summary["parameters"]["C"], summary["parameters"]["gamma"]) == (10, 0.05)
    new, model = houses(seed=1), mercer.load("m")
    new.rename(columns=str.upper).iloc[:, ::-1].to_csv("shuffled.csv", sep=";", decimal=",")
    output = table_in(command("predict", "m", "shuffled.csv", "--interval", 0.9, "--copy", "id"))
    assert list(output) == ["ID", "prediction", "lower", "upper"]
    assert_allclose(
        output, np.column_stack([new["id"], model.predict(new), model.predict_interval(new)])
    )
    scores = json.loads(command("evaluate", "m", "new.csv", "--interval", 0.9, "--json").out)
    assert_allclose(scores["r2"], r2_score(new["price"], output["prediction"]))
    assert scores["coverage"] == new["price"].between(output["lower"], output["upper"]).mean()
    assert re.search(r"zone +3 categories: north, old town, south", command("inspect", "m").out)


def test_a_classification_has_probabilities(command):
    assert (
        "SVC, for classification of grade"
        in command("fit", "train.csv", "-t", 6, "-o", "m", *QUICK).out
    )
    command("predict", "m", "new.csv", "-o", "out.csv")
    output, new = pd.read_csv("out.csv"), houses(seed=1)
    assert list(output) == ["prediction", "probability_high", "probability_low", "probability_mid"]
    assert output["prediction"].tolist() == mercer.load("m").predict(new).tolist()
    new.assign(grade=new["grade"].str.upper()).to_csv("upper.csv")
    scores = json.loads(command("evaluate", "m", "upper.csv", "--json").out)
    assert scores["accuracy"] == np.mean(output["prediction"] == new["grade"]) > 0.8
    assert_allclose(scores["log_loss"], log_loss(new["grade"], output.iloc[:, 1:]))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_a_name(name, command):
    houses(40)[["area", "price"]].assign(y=lambda f: f["area"] > 1500).to_csv("d.csv", index=False)
    command("fit", "d.csv", "-t", "y", "-m", name, "-o", "m", "--cv", 2)
    assert json.loads(command("inspect", "m", "--json").out)["model"] == MODELS[name]
    assert len(table_in(command("predict", "m", "d.csv"))) == 40


def test_many_targets(command):
    command("fit", "train.csv", "-t", "price", "-t", "area", "-m", "ridge", "-o", "m")
    output = table_in(command("predict", "m", "new.csv", "--interval", 0.8))
    assert list(output)[2:4] == ["upper_price", "prediction_area"]
    assert_allclose(output.iloc[:, ::3], mercer.load("m").predict(houses(seed=1)))


def test_files_without_a_header_match_in_order_with_or_without_the_target(command, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 1)
    X, y = regression_data(2500)
    np.savetxt("both", np.column_stack([y, X]))
    np.savetxt("features", X)
    np.savetxt("narrow", X[:, :3])
    command("fit", "both", "-t", "first", "-m", "ridge", "-o", "m")
    mercer.save(mercer.Ridge().fit(X, y), "bare")
    for name in ("both", "features"):
        assert_allclose(
            table_in(command("predict", "m", name))["prediction"], mercer.load("m").predict(X)
        )
    assert_allclose(
        table_in(command("predict", "bare", "both", "--ignore", 1))["prediction"],
        mercer.load("bare").predict(X),
    )
    assert "have 3 where the model takes 5" in command("predict", "m", "narrow", code=1).err


def test_the_index_base_and_width_are_fixed_at_training(command):
    X, y = regression_data(60)
    dump_svmlight_file(X, y, "train.txt", zero_based=True)
    X[:, [0, 4]] = 0
    dump_svmlight_file(X, y, "test.txt", zero_based=True)
    command("fit", "train.txt", "-m", "ridge", "-o", "m")
    assert_allclose(
        table_in(command("predict", "m", "test.txt"))["prediction"], mercer.load("m").predict(X)
    )
    command("svm-train", "-s", 3, "train.txt", "svm")
    command("svm-predict", "test.txt", "svm", "out")
    assert_allclose(np.loadtxt("out"), mercer.load("svm").predict(X))
    assert_allclose(
        table_in(command("predict", "svm", "test.txt"))["prediction"], np.loadtxt("out")
    )


def test_users_text_stays_text(command):
    hostile = "<script>alert(1)</script>$\\frac{$"
    frame = houses().rename(columns={"area": hostile, "zone": "=zone"})
    frame["grade"] = frame["grade"].map({"high": "=1+1", "mid": "<b>,\x1b[2J", "low": "-1"})
    frame.to_csv("d.csv", index=False)
    printed = command("fit", "d.csv", "-t", "grade", "-o", "m", "--report", "r.html", *QUICK).out
    page = Path("r.html").read_text()
    images = [base64.b64decode(each).decode() for each in re.findall(r'base64,([^"]+)', page)]
    assert "\x1b" not in printed
    assert "&lt;script&gt;" in page
    assert len(images) == 7
    assert not re.search(
        "<script|<b>|https?://(?!www.w3|purl|creativec|matplotlib)", page + "".join(images)
    )
    output = table_in(command("predict", "m", "d.csv", "--copy", "=zone"))
    assert output.columns[0] == "'=zone"
    assert set(output["prediction"]) == {"'=1+1", "<b>,\x1b[2J", "-1"}


def test_compare_ranks_by_the_held_out_score(command):
    X, y = regression_data(150, 2)
    pd.DataFrame(X).assign(y=y).to_csv("d.csv", index=False)
    result = json.loads(
        command("compare", "d.csv", "-t", "y", "-m", "ridge", "-m", "lssvr", "--json").out
    )
    assert [each["model"] for each in result["models"]] == ["lssvr", "ridge"]
    assert [each["support_vectors"] for each in result["models"]] == [120, None]


def test_export(command):
    command(
        "fit",
        "train.csv",
        "-t",
        "price",
        "-o",
        "m",
        "-m",
        "ridge",
        *(f"--ignore={k}" for k in (3, 4, 5, 6)),
    )
    command("export", "m", "-o", "m.liblinear")
    assert_allclose(
        mercer.load("m.liblinear").predict([[900.0]]), mercer.load("m").predict([[900.0]])
    )


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        ("fit train.csv", 1, "with --target. The columns are 'id', 'area'"),
        ("fit train.csv -t prise", 1, "Did you mean 'price'"),
        ("fit absent.csv -t y", 1, "absent.csv: No such file"),
        ("fit train.csv -t price -o train.csv", 1, "would overwrite train.csv"),
        ("fit train.csv -t price -o no/m", 1, "no folder no"),
        ("fit train.csv -t zone -m svr", 1, "'zone' holds text"),
        ("fit train.csv -t area -m svc", 1, "too many for classes"),
        ("fit train.csv -t price --set D=1", 2, "no parameter 'D'"),
        ("fit train.csv -t price --set C=-1", 2, "'C' parameter"),
        ("fit train.csv -t price -m forest", 2, "invalid choice"),
        ("predict train.csv new.csv", 1, "not a model file"),
        ("predict m new.csv --interval 90", 2, "between 0 and 1"),
        ("predict m new.csv --interval 0.9999 -o out.csv", 1, "support at most"),
        ("predict m lacking.csv -o out.csv", 1, "lack the columns ['area']"),
        ("predict m typo.csv -o out.csv", 1, "'area' holds numbers, but line 121 has 'inf'"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_no_file(words, code, cause, command):
    command("fit", "train.csv", "-t", "price", "-m", "ridge", "-o", "m")
    houses().drop(columns="area").to_csv("lacking.csv")
    houses().assign(area=[*range(119), "inf"]).to_csv("typo.csv")
    Path("out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in command(*words.split(), code=code).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mercer", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in result.stdout
    assert "numpy" not in result.stderr


@pytest.mark.parametrize(
    ("name", "options", "n_used", "least"),
    [
        ("AirQualityUCI.csv", ["-t", "C6H6(GT)"], 8991, 0.95),
        ("housing.csv", ["-t", "median_house_value"], 20640, 0.6),
        ("winequality-red.csv", ["-t", "quality"], 1599, 0.3),
        ("penguins-raw.csv", ["-t", "body mass (g)"], 342, 0.8),
        ("features.test", ["-t", "first"], 2007, 0.03),
        ("hw1_15_train.dat", ["-t", "last"], 400, 0.6),
        ("heart_scale", [], 270, 0.45),
    ],
)
def test_real_files(name, options, n_used, least, mercer_command, data_file):
    words = "fit", data_file(f"files/{name}"), *options, "-m", "ridge", "--json"
    summary = json.loads(mercer_command(*words).out)
    assert (summary["rows"]["used"], summary["cv_score"] > least) == (n_used, True)


def test_notes_are_saved_and_shown_everywhere(mercer_command, tmp_path):
    X, y = series(80)
    X.assign(text=[f"day {k} of it" for k in range(80)], y=np.append(np.nan, y[1:])).to_csv("t.csv")
    fit = "fit t.csv -t y -m ridge -o m --json --report r.html --max-time 1e-9"
    notes = json.loads(mercer_command(*fit.split()).out)["notes"]
    assert notes == mercer.load("m").notes_
    assert notes == json.loads(mercer_command("inspect", "m", "--json").out)["notes"]
    page, text = (tmp_path / "r.html").read_text(), mercer_command("inspect", "m").out
    for words in ("have no target", "in time order", "cut short"):
        assert words in " ".join(notes)
        assert words in page
        assert words in text


@pytest.mark.parametrize("command", ["fit --cv 3", "compare"])
@pytest.mark.parametrize(
    ("options", "validation"),
    [
        ("", "later periods"),
        ("--shuffle", "shuffled rows"),
        ("--groups shop", "shuffled rows, keeping each of 10 groups on one side"),
        ("--time x --ignore x", "later periods"),
    ],
)
def test_options_shape_the_folds(command, options, validation, mercer_command):
    X, y = series(80)
    X.assign(shop=np.arange(80) % 10, y=y).to_csv("t.csv", index=False)
    words = f"{command} t.csv -t y -m ridge --json {options}".split()
    result = json.loads(mercer_command(*words).out)
    assert result["validation"] == validation
    assert any("time order" in note for note in result["notes"]) == (not options)


def test_a_novelty_detector_flags_a_small_stated_share(mercer_command):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 8)), columns=list("abcdefgh"))
    rows[:200].to_csv("t.csv", index=False)
    mercer_command("fit", "t.csv", "-m", "one-class-svm", "-o", "m")
    assert "About 5% of the training rows are flagged" in mercer_command("inspect", "m").out
    model = mercer.load("m")
    assert np.mean(model.predict(rows[200:]) == -1) < 0.13
    assert (model.predict(rows[200:] + 4) == -1).all()


@pytest.mark.parametrize(
    ("target", "name"), [("price", "MercerRegressor"), ("grade", "MercerClassifier")]
)
def test_the_default_is_known_by_its_own_name(target, name, command):
    houses(60).to_csv("train.csv", index=False)
    summary = json.loads(command("fit", "train.csv", "-t", target, "-o", "m", "--json").out)
    model, printed = mercer.load("m"), command("inspect", "m").out
    assert summary["model"] == type(model).__name__ == name
    assert summary["cv_score"] == model.validation_score_ > summary["baseline_score"] + 0.2
    assert name in printed
    assert "Blend" not in printed + str(summary)


@pytest.mark.parametrize("option", ["--no-scale", "--set=C=1"])
def test_options_of_a_search_choose_a_tuned_model(option, command):
    houses(60).to_csv("train.csv", index=False)
    words = "fit", "train.csv", "-t", "price", option
    assert json.loads(command(*words, "--json").out)["model"] == "SVR"
    assert "nothing to tune" in command(*words, "-m", "MercerRegressor", code=2).err


def test_compare_scores_the_default_as_it_does_the_others(command):
    houses(60).to_csv("train.csv", index=False)
    words = "compare", "train.csv", "-t", "price", "-m", "mercer-regressor", "--json", "--scoring"
    scores = [
        json.loads(command(*words, f"neg_{root}mean_squared_error").out)["models"][0]["score"]
        for root in ("", "root_")
    ]
    assert_allclose(-scores[0], scores[1] ** 2)

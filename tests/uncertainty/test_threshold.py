"""Decision thresholds, the scores of each class, and what the page says of them."""

import io
import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import metrics

import mercer
from mercer import SVC, LogisticRegression, MercerClassifier, Ridge, Tuned
from mercer.cli.arguments import THRESHOLD_SCORES
from mercer.tables.dependence import Dependence
from mercer.uncertainty.threshold import SCORES, BinaryPredictions
from tests.conftest import houses

REFERENCES = {
    "f1": metrics.f1_score,
    "f2": partial(metrics.fbeta_score, beta=2),
    "f0.5": partial(metrics.fbeta_score, beta=0.5),
    "f1_macro": partial(metrics.f1_score, average="macro"),
    "jaccard": metrics.jaccard_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "accuracy": metrics.accuracy_score,
    "matthews_corrcoef": metrics.matthews_corrcoef,
}


def rare_rows(n_rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 2))
    probabilities = expit(1.2 * X[:, 0] - 2.8)
    return X, random.random(n_rows) < probabilities, probabilities


@pytest.mark.parametrize("name", THRESHOLD_SCORES)
def test_the_scores_are_scikit_learns(name):
    X, y, probabilities = rare_rows(300)
    weights, answers = np.abs(X[:, 1]), probabilities > 0.1
    expected = REFERENCES[name](y, answers, sample_weight=weights)
    assert_allclose(BinaryPredictions(probabilities, y, weights).score(name, answers), expected)
    assert set(THRESHOLD_SCORES) == set(SCORES)


def test_the_threshold_is_where_theory_puts_it():
    _, y, probabilities = rare_rows(200_000)
    held_out = BinaryPredictions(probabilities, y, np.ones(len(y)))
    assert_allclose(held_out.best_threshold("balanced_accuracy"), y.mean(), rtol=0.1)
    threshold = held_out.best_threshold("f1")
    assert_allclose(threshold, held_out.score("f1", probabilities > threshold) / 2, rtol=0.1)


def test_no_row_is_scored_by_a_threshold_that_it_chose():
    random, chosen, scored = np.random.default_rng(0), [], []
    for _ in range(60):
        noise = BinaryPredictions(random.random(60), random.random(60) < 0.5, np.ones(60))
        name = "balanced_accuracy"
        chosen.append(noise.score(name, noise.probabilities > noise.best_threshold(name)))
        scored.append(noise.score(name, noise.cross_predict(name, Dependence(np.arange(60)))))
    assert np.mean(scored) < 0.52 < np.mean(chosen) - 0.02


@pytest.mark.parametrize("labels", [(0, 1), ("ok", "fraud")])
@pytest.mark.parametrize("threshold", ["f1", 0.2])
def test_predict_follows_the_threshold_after_loading(labels, threshold, tmp_path):
    X, y, _ = rare_rows(600)
    y = np.array(labels)[y.astype(int)]
    mercer.save(Tuned(LogisticRegression(), threshold=threshold).fit(X, y), tmp_path / "m")
    model = mercer.load(tmp_path / "m")
    decision, sought = model.decision_, labels[1]
    probabilities = model.predict_proba(X)[:, model.classes_.tolist().index(sought)]
    assert decision.positive_class == sought
    assert 0.08 < decision.threshold < 0.35
    assert np.array_equal(model.predict(X) == sought, probabilities > decision.threshold)
    actual = y[model.held_out_rows_]
    assert_allclose(model.validation_score_, np.mean(actual == model.out_of_fold_))
    if threshold == "f1":
        score = metrics.f1_score(actual, model.out_of_fold_, pos_label=sought)
        assert_allclose(decision.score, score)
    assert model.set_params(threshold=None).fit(X, y).decision_ is None


@pytest.mark.parametrize("labels", [("ok", "fraud"), ("no", "yes"), (4, 2)])
@pytest.mark.parametrize("scoring", ["f1", "average_precision"])
def test_a_score_of_the_positive_class_takes_the_rarer_label(labels, scoring, tmp_path):
    X, is_rare, _ = rare_rows(600)
    y = np.array(labels)[is_rare.astype(int)]
    model = Tuned(LogisticRegression(), {"C": [1]}, scoring=scoring, threshold=0.2).fit(X, y)
    mercer.save(model, tmp_path / "m")
    probabilities = model.predict_proba(X)[:, model.classes_.tolist().index(labels[1])]
    expected = {
        "f1": metrics.f1_score(is_rare, probabilities > 0.2),
        "average_precision": metrics.average_precision_score(is_rare, probabilities),
    }
    assert_allclose(mercer.load(tmp_path / "m").score(X, y), expected[scoring])


def test_the_command_line_scores_the_rarer_of_two_words(mercer_command):
    X, is_rare, _ = rare_rows(200)
    for name, y in {"words": np.where(is_rare, "fraud", "ok"), "bits": is_rare.astype(int)}.items():
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(f"{name}.csv", index=False)
    options = "-t", "y", "--scoring", "average_precision", "-m", "logistic", "--json"
    words, bits = (
        json.loads(mercer_command("compare", name, *options).out)
        for name in ("words.csv", "bits.csv")
    )
    assert_allclose(words["models"][0]["score"], bits["models"][0]["score"], atol=0.02)


@pytest.mark.parametrize(
    ("model", "n_classes", "cause"),
    [
        (MercerClassifier(threshold="f1"), 3, "two classes"),
        (MercerClassifier(threshold="recall"), 2, "'threshold' parameter"),
        (Tuned(SVC(), threshold="f1"), 2, "probabilities"),
        (Tuned(Ridge(), threshold=0.3), 2, "probabilities"),
    ],
)
def test_a_threshold_that_cannot_be_is_refused(model, n_classes, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(rare_rows(30)[0], np.arange(30) % n_classes)


def test_a_rare_class_from_fit_to_evaluate(mercer_command):
    X, y, _ = rare_rows(400)
    pd.DataFrame(X, columns=["a", "b"]).assign(ill=y.astype(int)).to_csv("d.csv", index=False)
    words = "fit d.csv -t ill -o m --threshold f1 --report r.html --json"
    summary, model = json.loads(mercer_command(*words.split()).out), mercer.load("m")
    actual, scores = y[model.held_out_rows_], summary["class_scores"]["1"]
    assert_allclose(scores["auc"], metrics.roc_auc_score(actual, model.out_of_fold_proba_[:, 1]))
    n_found = np.sum(actual & (model.out_of_fold_ == 1))
    assert f"Of the {actual.sum()} rows with ill = 1, it found {n_found} " in Path(
        "r.html"
    ).read_text("utf-8")
    output = pd.read_csv(io.StringIO(mercer_command("predict", "m", "d.csv").out))
    is_over = output["probability_1"] > summary["threshold"]["probability"]
    assert output["prediction"].tolist() == is_over.tolist()
    scores = json.loads(mercer_command("evaluate", "m", "d.csv", "--json").out)["class_scores"]["1"]
    assert_allclose(scores["precision"], metrics.precision_score(y, is_over))
    assert_allclose(scores["recall"], metrics.recall_score(y, is_over))
    assert scores["recall"] > 0.3


def test_classes_are_ranked_without_probabilities(mercer_command):
    table = houses()[["area", "grade"]]
    table.to_csv("d.csv", index=False)
    fit = mercer_command(
        "fit",
        "d.csv",
        "-t",
        "grade",
        "-m",
        "ridge-classifier",
        "-o",
        "m",
    )
    assert re.search(r"high +\d+ +\d+ +\S+ +\S+ +0\.9", fit.out)
    scores = json.loads(mercer_command("evaluate", "m", "d.csv", "--json").out)["class_scores"]
    decisions = mercer.load("m").decision_function(table)
    expected = metrics.roc_auc_score(table["grade"] == "low", decisions[:, 1])
    assert_allclose(scores["low"]["auc"], expected)

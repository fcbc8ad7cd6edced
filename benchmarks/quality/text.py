"""Free text: its error beside a tuned linear model, identifiers, and the cost of many texts."""

import uuid

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline, make_union

from benchmarks.measure import one_run, peak_bytes
from benchmarks.processes import isolated
from benchmarks.quality import accuracy_data as data
from benchmarks.quality.accuracy import SEEDS, run
from benchmarks.quality.accuracy_suite import seeded_run

_N_ROWS, _N_CHARACTERS = 100_000, 200


def _linear_model(split):
    """Return the loss and fit time of logistic regression on words and characters, with C tuned."""
    shared = {"sublinear_tf": True, "min_df": 2}
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), **shared),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), **shared),
    )
    grid = 2.0 ** np.arange(-1, 6)
    model = make_pipeline(features, LogisticRegressionCV(Cs=grid, scoring="neg_log_loss"))
    split = split._replace(X=split.X.iloc[:, 0], X_test=split.X_test.iloc[:, 0])
    seconds = one_run(lambda: model.fit(split.X, split.y))
    return data.loss_on_test_rows(model, split), seconds


def _with_tags(X, random):
    return X.assign(tag=[f"order {uuid.UUID(bytes=random.bytes(16))}" for _ in range(len(X))])


def _fit_many(folder, pipe):
    """Fit texts that each start as one review and go on as another."""
    X, y = data.read_table(folder, "app_reviews")
    texts = X.iloc[:, 0].to_numpy(object)
    first, second = np.random.default_rng(0).integers(len(texts), size=(2, _N_ROWS))
    pairs = zip(texts[first], texts[second], strict=True)
    joined = [(f"{a[: _N_CHARACTERS // 2]} {b} " * 50)[:_N_CHARACTERS] for a, b in pairs]
    X, y = pd.DataFrame({"text": joined}), y[first]
    found = run("Mercer", data.Split(X, y, X[:100], y[:100], True, "many texts"))
    pipe.send((found.seconds, peak_bytes()))


def table(folder, only, peers):
    if only in "app_reviews":
        split = data.reference_split(folder, "app_reviews", data.MAX_ROWS)
        yield "|app_reviews|log loss|fit s|\n|-|-|-|"
        yield "|tuned TF-IDF and logistic regression|{:.4f}|{:.1f}|".format(*_linear_model(split))
        yield "|Mercer|{:.4f}|{:.1f}|".format(*seeded_run(split, SEEDS[0])[1:])
    yield "\n|table|loss with a column like an identifier, as a ratio|\n|-|-|"
    for name in (name for name in ("ramen_ratings", "bank_marketing") if only in name):
        split, random = data.reference_split(folder, name, data.MAX_ROWS), np.random.default_rng(0)
        tagged = split._replace(
            X=_with_tags(split.X, random), X_test=_with_tags(split.X_test, random)
        )
        loss = run("Mercer", tagged, random_state=SEEDS[0]).loss
        yield f"|{name}|{loss / seeded_run(split, SEEDS[0]).loss:.4f}|"
    if only in "many texts":
        with isolated(_fit_many, folder) as pipe:
            seconds, peak = pipe.recv()
        yield "\n|rows|characters in each|fit s|peak MB|\n|-|-|-|-|"
        yield f"|{_N_ROWS:,}|{_N_CHARACTERS}|{seconds:.1f}|{peak / 2**20:,.0f}|"

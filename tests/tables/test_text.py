"""Free text: its n-grams, its cross-fitted scores, and the models that take it."""

import uuid
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge as ReferenceRidge

import mercer
from mercer import LogisticRegression, MercerClassifier, MercerRegressor, Ridge, Tuned
from mercer.runtime.resources import Resources
from mercer.solvers.ridge.lanczos import cross_fitted_ridge
from mercer.tables.schema.ngrams import Vocabulary, tokenised

LANGUAGES = {
    "English": (["great", "lovely"], ["awful", "broken"], "abcdefghij", " "),
    "Russian": (["ОТЛИЧНО", "чудесно"], ["плохо", "ужасно"], "бвгджзклмн", " "),
    "Hindi": (["अच्छा", "सुंदर"], ["बुरा", "खराब"], "कखगघचछजझटठ", " "),
    "Chinese": (["好", "喜欢"], ["坏", "讨厌"], "的一是在不了有和人这", ""),
    "emoji": (["😀", "👍"], ["😡", "👎"], "abcdefghij", ""),
}


def reviews(n_rows, language="English", seed=0):
    """Texts in which one word among random ones decides the target, beside a weak number."""
    good, bad, letters, space = LANGUAGES[language]
    random = np.random.default_rng(seed)
    is_good, x = random.random(n_rows) < 0.5, random.normal(size=n_rows)
    texts = []
    for each in is_good:
        words = ["".join(random.choice(list(letters), 3)) for _ in range(4)]
        words.append(random.choice(good if each else bad))
        texts.append(space.join(random.permutation(words)))
    y = 4 * is_good + 0.5 * x + random.normal(0, 0.3, n_rows)
    return pd.DataFrame({"said": texts, "x": x}), y


def slow_terms(text):
    words = text.split()
    padded = [f" {word} " for word in words]
    grams = [each[k : k + n] for each in padded for n in (3, 4) for k in range(len(each) - n + 1)]
    return Counter([*words, *pairwise(words)]), Counter(grams)


def test_tfidf_has_the_inner_products_of_a_slow_one():
    texts = [tokenised(text) for text in reviews(40)[0]["said"]] + ["", "great great great !"]
    expected = np.zeros((len(texts), len(texts)))
    for counts in zip(*map(slow_terms, texts), strict=True):
        table = pd.DataFrame([dict(each) for each in counts]).fillna(0).to_numpy()
        table = table[:, (table > 0).sum(axis=0) > 1]
        idf = 1 + np.log((1 + len(texts)) / (1 + (table > 0).sum(axis=0)))
        rows = np.where(table > 0, 1 + np.log(table.clip(1)), 0) * idf
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
        expected += rows @ rows.T
    found = sparse.vstack(list(Vocabulary.fit(texts).tfidf(texts))).toarray()
    np.testing.assert_allclose(found @ found.T, expected, atol=1e-5)


def test_words_keep_their_marks_and_signs_stand_alone():
    assert tokenised("Caf\N{COMBINING ACUTE ACCENT}e,\tNO.1!") == "caf́e , no . 1 !"
    assert tokenised("अच्छा好👍") == "अच्छा 好 👍"


def test_cross_fitted_scores_are_those_of_ridge_on_the_other_folds():
    random = np.random.default_rng(0)
    X = sparse.random(200, 15, 0.3, "csr", np.float32, random)
    y = X @ random.normal(size=15) + random.normal(0, 0.5, 200)
    y, weights, folds = y / np.abs(y).max(), random.uniform(1, 2, 200), np.arange(200) % 5
    coef, _, scores = cross_fitted_ridge(X, y[:, None], weights, folds, Resources(1))
    centred, by_alpha = X.toarray() - np.average(X.toarray(), axis=0, weights=weights), []
    for alpha in 2.0 ** np.arange(-3, 7):
        expected, coefs, errors = np.empty(200), [], np.empty(200)
        for is_own in folds == np.arange(5)[:, None]:
            mean = np.average(y[~is_own], weights=weights[~is_own])
            model = ReferenceRidge(alpha, fit_intercept=False)
            model.fit(centred[~is_own], y[~is_own] - mean, weights[~is_own])
            expected[is_own] = model.predict(centred[is_own])
            errors[is_own] = y[is_own] - mean - expected[is_own]
            coefs.append(model.coef_)
        by_alpha.append((weights @ errors**2, expected, np.mean(coefs, axis=0)))
    _, expected, expected_coef = min(by_alpha, key=lambda each: each[0])
    np.testing.assert_allclose(scores[:, 0], expected, atol=1e-3)
    np.testing.assert_allclose(coef[:, 0], expected_coef, atol=1e-3)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_word_that_decides_the_target_is_found_in_any_language(language):
    model = Tuned(Ridge()).fit(*reviews(300, language))
    assert model.score(*reviews(200, language, seed=1)) > 0.8


def test_no_row_or_copy_of_its_text_gets_its_own_target():
    X, y = reviews(200)
    X.loc[1:3, "said"] = X["said"][0].upper()
    swapped = y.copy()
    swapped[:4] = 4 - y[:4]
    first, second = (Tuned(Ridge()).read(X, each) for each in (y, swapped))
    np.testing.assert_allclose(first.encoded[:4], second.encoded[:4], atol=1e-6)
    assert not np.allclose(first.encoded[4:], second.encoded[4:], atol=1e-6)
    np.testing.assert_allclose(second.schema.encode(X[:1]), second.encoded[:1], atol=1e-6)


def test_rows_of_a_group_do_not_tell_each_other_the_target():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 5)
    names = ["".join(random.choice(list("abcdefghijklmnop"), 8)) for _ in range(60)]
    said = [f"{names[group]} visit {uuid.UUID(bytes=random.bytes(16))}" for group in groups]
    X, y = pd.DataFrame({"said": said}), random.normal(size=60)[groups]
    assert Tuned(Ridge()).fit(X, y).validation_score_ > 0.5
    assert Tuned(Ridge()).fit(X, y, groups=groups).validation_score_ < 0.2


def test_rows_that_a_comparison_holds_out_do_not_shape_the_text_features():
    X, y = reviews(200)
    changed, rows = np.append(y[:150], 4 - y[150:]), np.arange(150)
    first, second = (Tuned(Ridge()).read(X, each, rows=rows) for each in (y, changed))
    np.testing.assert_array_equal(first.encoded, second.encoded)


@pytest.mark.parametrize("pattern", ["{}", "order {}", "ROW-{1:05}"])
def test_text_like_an_identifier_changes_nothing(pattern):
    X, y = reviews(300)
    X, y = X.iloc[np.argsort(y)], np.sort(y)
    random = np.random.default_rng(0)
    tags = [pattern.format(uuid.UUID(bytes=random.bytes(16)), k) for k in range(300)]
    with pytest.warns(UserWarning, match="'tag' is left out"):
        model = Tuned(Ridge()).fit(X.assign(tag=tags), y)
    np.testing.assert_allclose(model.predict(X), Tuned(Ridge()).fit(X, y).predict(X))


def test_unique_codes_whose_parts_matter_are_text():
    random = np.random.default_rng(0)
    families = random.integers(3, size=400)
    codes = [f"{['TV', 'PC', 'HIFI'][k]}-{random.integers(10**6)}" for k in families]
    X, y = pd.DataFrame({"sku": codes}), families + random.normal(0, 0.1, 400)
    assert Tuned(Ridge()).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9


def test_text_that_repeats_keeps_its_categories_beside_the_scores():
    X, y = reviews(40)
    random = np.random.default_rng(0)
    rows = random.integers(40, size=600)
    own = random.normal(size=40)[rows]
    X, y = X.iloc[rows].assign(x=random.normal(size=600)), y[rows] + own
    model = Tuned(Ridge()).fit(X, y + random.normal(0, 0.1, 600))
    assert model.score(X, y) > 0.99


def test_the_default_model_takes_text_and_saves_it(tmp_path):
    (X, y), (new, new_y) = reviews(300), reviews(200, seed=1)
    X.loc[::20, "said"] = None
    model = MercerRegressor(random_state=0).fit(X, y)
    assert model.score(new, new_y) > 0.9
    assert model.feature_importances_.shape == (2,)
    assert model.feature_importances_[0] > 0.8
    mercer.save(model, tmp_path / "model.mercer")
    loaded = mercer.load(tmp_path / "model.mercer")
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    np.testing.assert_allclose(loaded.predict(new[7:8]), model.predict(new)[7:8], rtol=1e-6)
    pytest.importorskip("onnx")
    with pytest.raises(ValueError, match="the text column 'said'"):
        mercer.export(model, tmp_path / "model.onnx")


@pytest.mark.parametrize("model", [MercerClassifier(random_state=0), Tuned(LogisticRegression())])
def test_text_may_be_the_only_column(model):
    (X, y), (new, new_y) = reviews(200), reviews(200, seed=1)
    assert model.fit(X[["said"]], y > 2).score(new[["said"]], new_y > 2) > 0.95


def test_the_best_estimator_learns_the_text_again():
    best = Tuned(Ridge()).fit(*reviews(100)).best_estimator_
    X, y = reviews(300, "Russian")
    assert best.fit(X, y).score(*reviews(100, "Russian", seed=1)) > 0.8

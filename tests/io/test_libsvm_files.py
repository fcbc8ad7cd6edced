"""LIBSVM's text, and its and LIBLINEAR's models in Python."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import mercer
from mercer import LSSVC, SVC, SVR, KernelRidge, LinearSVC, Ridge, Tuned
from mercer.io.libsvm import text as libsvm_text
from mercer.io.libsvm.text import read_libsvm
from tests.conftest import class_data, houses, regression_data
from tests.models import make


def test_the_reader_agrees_with_scikit_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(libsvm_text, "_CHUNK_CHARACTERS", 500)
    random = np.random.default_rng(0)
    X = sparse.random_array((300, 40), density=0.05, rng=random) * 10.0 ** random.integers(
        -30, 30, 40
    )
    with gzip.open(path := tmp_path / "d.gz", "wb") as stream:
        dump_svmlight_file(
            X.toarray(), random.normal(size=300), stream, query_id=[1] * 300, comment="c"
        )
    lines, (expected, labels) = read_libsvm(path), load_svmlight_file(path, zero_based=True)
    assert_array_equal(lines.rows.toarray(), expected.toarray())
    assert_array_equal(lines.labels, labels)


@pytest.mark.parametrize(
    "text", ["+1 1:2 3:.5\r\n-1\r\n", "1 1:2 3:5e-1\n\n-1", "\ufeff 1\t1:+2.  3:0.5 # a\n-1.0 \n"]
)
def test_spellings_of_one_file(text, tmp_path):
    (tmp_path / "d").write_bytes(text.encode())
    lines = read_libsvm(tmp_path / "d")
    assert_array_equal(lines.features(1).toarray(), [[2, 0, 0.5], [0, 0, 0]])
    assert_array_equal(lines.labels, [1, -1])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cat 1:2", "not 'cat'"),
        ("1 2:1 2:3", "index 2 follows 2"),
        ("1 5:1 2:3", "index 2 follows 5"),
        ("1,0 1:2", "several labels"),
        ("1:2 3:4", "must start with a label"),
        ("1 1:nan", "'1:nan' is not index:value"),
        ("1 1:2:3", "not index:value"),
        ("1 1: 2", "'1:' is not index:value"),
        ("1 1 :2", "'1' is not index:value"),
        ("1 1::2", "not index:value"),
        ("1 1 2:3:4", "'1' is not index:value"),
        ("1 1:2 3:", "'3:' is not index:value"),
        ("1 1:2\0\0", "not index:value"),
        (":", "must start with a label"),
        ("1 1.5:2", "not a whole number"),
        ("1 -1:2", "not a whole number"),
        ("1 99999999999:2", "from 0 to 100,000,000"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(line, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(libsvm_text, "_CHUNK_CHARACTERS", 50)
    (tmp_path / "d.txt").write_text("1 1:2\n\n" * 10 + line + "\n1 1:2\n")
    with pytest.raises(ValueError, match=f"d.txt, line 21: .*{cause}"):
        read_libsvm(tmp_path / "d.txt")


@pytest.mark.filterwarnings("ignore:Perceptron stopped short", "ignore:LIBSVM predicts by a vote")
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", make.ESTIMATORS)
def test_exported_models_load_with_the_same_answers(name, n_classes, tmp_path):
    model, path = make.estimator(name), tmp_path / "m"
    X, y = class_data(120, n_classes)
    model.fit(X, y)
    if n_classes > 2 and name in ("LSSVC", "KernelLogisticRegression"):
        with pytest.raises(ValueError, match="more than two classes"):
            mercer.export(model, path, "libsvm")
        return
    mercer.export(model, path, "libsvm" if hasattr(model, "kernel") else "liblinear")
    mercer.save(mercer.load(path), path)
    loaded = mercer.load(path)
    if name in ("SVC", "NuSVC", "LSSVC"):
        assert_allclose(loaded.decision_function(X), model.decision_function(X), atol=1e-12)
    else:
        assert_allclose(loaded.predict(X), model.predict(X), atol=1e-10)
    if hasattr(model, "predict_proba") and (name, n_classes) != ("LogisticRegression", 4):
        assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=0.01)


def test_tuneds_scaling_is_folded_into_linear_weights(tmp_path):
    X, y = regression_data(60)
    model = Tuned(Ridge()).fit(X := 100 * X + 5, 30 * y + 7)
    mercer.export(model, tmp_path / "m.liblinear")
    assert_allclose(mercer.load(tmp_path / "m.liblinear").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("model", "labels", "form", "cause"),
    [
        (SVR(kernel="laplacian"), None, "libsvm", "kernel='laplacian'"),
        (KernelRidge(), "two", "libsvm", "more than one target"),
        (LSSVC(), "text", "libsvm", "labels that are not whole numbers, such as '2'"),
        (Tuned(SVR(), {"C": [1]}), None, "libsvm", "Tuned's scaling"),
        (LinearSVC(), None, "libsvm", "a linear model"),
        (SVR(), None, "liblinear", "SVR with this kernel"),
        (SVC(kernel="linear"), None, "liblinear", "one against one"),
        (SVR(), None, "pmml", "Name a format"),
    ],
)
def test_what_a_format_cannot_hold_is_named(model, labels, form, cause, tmp_path):
    X, y = class_data(40)
    model.fit(X, {"two": np.column_stack([y, y]), "text": y.astype(str), None: y}[labels])
    with pytest.raises(ValueError, match=cause):
        mercer.export(model, tmp_path / "m", form)
    assert not (tmp_path / "m").exists()


def test_a_tables_categories_are_refused(tmp_path):
    model = Tuned(Ridge()).fit(houses()[["area", "zone"]], houses()["price"])
    with pytest.raises(ValueError, match="column 'zone'"):
        mercer.export(model, tmp_path / "m.liblinear")


TOY = """svm_type c_svc
kernel_type rbf
gamma 1
nr_class 2
total_sv 2
rho 0
label {}
nr_sv 1 1
SV
1 1:1
-1 1:-1
"""


@pytest.mark.parametrize(("first", "second"), [(7, 2), (2, 7)])
def test_imported_labels_are_sorted_and_libsvm_settles_a_score_of_zero(first, second, tmp_path):
    (tmp_path / "m").write_text(TOY.format(f"{first} {second}"))
    model, X = mercer.load(tmp_path / "m"), np.array([[1.0], [-1], [0]])
    assert model.classes_.tolist() == [2, 7]
    assert model.predict(X).tolist() == [first, second, second]
    assert (model.decision_function(X[:2]) > 0).tolist() == [first == 7, second == 7]
    # A column that no support vector has still counts in the distance.
    assert_allclose(model.decision_function([[1, 1]]), model.decision_function(X[:1]) / np.e)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("total_sv 2", "total_sv 2000000000", "claims 2,000,000,000"),
        ("nr_class 2", "nr_class 2000000000", "label must have"),
        ("nr_sv 1 1", "nr_sv 2 1", "does not add up"),
        ("rbf", "wavelet", "kernel_type 'wavelet'"),
        ("-1 1:-1", "-1 1:x", "line 11"),
    ],
)
def test_a_model_that_lies_is_refused(old, new, cause, tmp_path):
    (tmp_path / "m").write_text(TOY.format("1 2").replace(old, new))
    with pytest.raises(ValueError, match=cause):
        mercer.load(tmp_path / "m")


def test_a_linear_kernel_on_raw_columns_exports_its_exact_weights(tmp_path):
    X, y = regression_data(200)
    model = KernelRidge(1e-6).fit(X := X * 1e5, y)
    mercer.export(model, tmp_path / "m.libsvm")
    assert_allclose(mercer.load(tmp_path / "m.libsvm").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (LinearSVC(fit_intercept=False), "m.liblinear"),
        (LinearSVC(fit_intercept=False, multi_class="crammer_singer"), "m.liblinear"),
        (mercer.LogisticRegression(fit_intercept=False), "m.liblinear"),
        (LSSVC(kernel="linear", fit_intercept=False), "m.libsvm"),
    ],
)
def test_an_export_keeps_the_label_at_a_score_of_zero(model, name, tmp_path):
    X, y = class_data(40, 2)
    rows = np.vstack([np.zeros_like(X[0]), X])
    model.fit(X, np.where(y, 7, 3))
    assert model.decision_function(rows)[0] == 0
    mercer.export(model, tmp_path / name)
    # The programs give the first label to a positive score, and else the second.
    assert f"label 7 {model.predict(rows)[0]}\n" in (tmp_path / name).read_text()
    assert_array_equal(mercer.load(tmp_path / name).predict(rows), model.predict(rows))

import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone, is_classifier
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise
from sklearn.model_selection import GridSearchCV, KFold

import mercer
from mercer import LSSVR, SVC, SVR, KernelRidge, Tuned
from mercer.estimators.common.sklearn_kernels import from_sklearn
from mercer.kernels import (
    RBF,
    AdditiveChi2,
    Chi2,
    Constant,
    Cosine,
    Laplacian,
    Linear,
    Mapped,
    Matern,
    Periodic,
    Polynomial,
    Precomputed,
    RationalQuadratic,
    RowMap,
    Sigmoid,
    Tanimoto,
    White,
)
from mercer.kernels.grams.operators import canonical
from mercer.kernels.row_maps import LengthScales
from mercer.runtime.resources import Resources
from tests.conftest import class_data, houses, regression_data

LENGTHS = [1.0, 5.0, 0.7, 2.0, 3.0]


@dataclass(eq=False, repr=False)
class WithSquares(RowMap):
    def __call__(self, X):
        X = X.toarray() if sparse.issparse(X) else X
        return np.hstack([X, X**2])


def tanimoto(X, Z):
    def between(x, z):
        return x @ z / (x @ x + z @ z - x @ z) if x.any() or z.any() else 1.0

    return cdist(X, Z, between)


def on(columns, function):
    return lambda X, Z: function(X[:, columns], Z[:, columns])


def mixed():
    seasonal = RBF(LENGTHS) * Periodic(1.5, 2.0, columns=[0])
    return 2 * seasonal + 0.5 * Matern(2.0, nu=2.5, columns=[4, 1]) + Linear() + 1


def mixed_reference(X, Z):
    seasonal = gp.RBF(LENGTHS)(X, Z) * on([0], gp.ExpSineSquared(1.5, 2.0))(X, Z)
    return 2 * seasonal + 0.5 * on([4, 1], gp.Matern(2.0, nu=2.5))(X, Z) + X @ Z.T + 1


def anova_reference(X, Z):
    return math.prod(1 + on([j % 5], gp.RBF(1 + j))(X, Z) for j in range(24)) / 2**24


CASES = {
    "lengths": (RBF(LENGTHS), gp.RBF(LENGTHS)),
    "matern": (Matern(np.array(LENGTHS), nu=1.5), gp.Matern(LENGTHS, nu=1.5)),
    "laplacian": (
        Laplacian([2, 0.5], columns=[3, 0]),
        lambda X, Z: np.exp(-abs(X[:, [3]] - Z[:, 3]) / 2 - abs(X[:, [0]] - Z[:, 0]) * 2),
    ),
    "rational": (RationalQuadratic(0.3, 0.7), gp.RationalQuadratic(0.3, 0.7)),
    "nearly rbf": (
        RationalQuadratic(1.0, 1e7),
        lambda X, Z: np.exp(-1e7 * np.log1p(cdist(X, Z, "sqeuclidean") / 2e7)),
    ),
    "periodic": (Periodic(0.8, 1.3), gp.ExpSineSquared(0.8, 1.3)),
    "tanimoto": (Tanimoto(), tanimoto),
    "cosine": (Cosine(columns=range(3)), on([0, 1, 2], pairwise.cosine_similarity)),
    "mixed": (mixed(), mixed_reference),
    "product of sums": (
        (Polynomial(2, 0.1) + Sigmoid(0.1, 0.5)) * (Chi2(0.3) + 0.1 * AdditiveChi2()),
        lambda X, Z: (
            ((0.1 * X @ Z.T + 1) ** 2 + np.tanh(0.1 * X @ Z.T + 0.5))
            * (pairwise.chi2_kernel(X, Z, 0.3) + 0.1 * pairwise.additive_chi2_kernel(X, Z))
        ),
    ),
    "mapped": (
        Mapped(RBF(2.0, columns=[1, 9]) + Linear(), WithSquares()),
        lambda X, Z: (
            gp.RBF(2.0)(X[:, [1, 4]] ** [1, 2], Z[:, [1, 4]] ** [1, 2]) + X @ Z.T + X**2 @ Z.T**2
        ),
    ),
    "2^24 terms": (
        2.0**-24 * math.prod(1 + RBF(1 + j, columns=[j % 5]) for j in range(24)),
        anova_reference,
    ),
    "constant": (Constant(3), gp.ConstantKernel(3)),
}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("case", CASES)
def test_blocks_and_products_match_the_formula(case, container):
    kernel, reference = CASES[case]
    X, random = regression_data(90)[0], np.random.default_rng(1)
    X[5:7] = 0
    K, rows = reference(X, X), random.permutation(70)[:67]
    Z = canonical(container(X))
    square, cross = kernel.gram(Z, Resources()), kernel.basis(Z).gram(Z[:70], Resources())
    assert_allclose(square.diagonal, K.diagonal(), atol=1e-13)
    assert_allclose(kernel(X[:3], container(X)), K[:3], atol=1e-13)
    assert square.float32_error < 1e-4
    for dtype, error in ((np.float64, 5e-14), (np.float32, square.float32_error * 5)):
        atol = error * np.abs(K).max()
        for gram in (square, cross):
            for columns in (rows, random.permutation(90)[:41]):
                block, weights = (
                    np.empty((67, len(columns)), dtype),
                    random.random((2, len(columns))),
                )
                gram.fill(block, rows, columns)
                assert_allclose(block, K[np.ix_(rows, columns)], atol=atol, rtol=0)
                product = gram.matvec(weights, rows, columns, dtype)
                assert_allclose(product, weights @ K[np.ix_(columns, rows)], atol=30 * atol, rtol=0)


def test_a_large_product_is_the_same_on_any_number_of_threads():
    X, y = regression_data(1100)
    grams = [(RBF() * Laplacian()).gram(X, Resources(n_jobs)) for n_jobs in (1, 2)]
    one, two = (gram.matvec(y[None], gram.everything, gram.everything) for gram in grams)
    assert_array_equal(one, two)
    assert_allclose(one[0], gp.RBF()(X) * pairwise.laplacian_kernel(X, gamma=1) @ y, atol=1e-10)


def test_tanimoto_is_jaccards_similarity_on_bits():
    X = np.random.default_rng(0).random((60, 300)) < 0.05
    y = X[:, :150].sum(axis=1)
    K = 1 - cdist(X, X, "jaccard")
    expected = SVR(kernel="precomputed", tol=1e-9).fit(K, y).predict(K)
    for rows in (X, sparse.csr_array(X)):
        assert_allclose(Tanimoto()(rows), K, atol=1e-15)
        assert_allclose(SVR(kernel="tanimoto", tol=1e-9).fit(rows, y).predict(rows), expected)


def test_white_noise_is_on_the_training_diagonal_only():
    X, y = regression_data(40)
    X[1] = X[0]
    kernel, reference = (
        RBF() + White(0.3) * Linear(),
        gp.RBF() + gp.WhiteKernel(0.3) * gp.DotProduct(0),
    )
    assert_allclose(kernel(X), reference(X), atol=1e-14)
    assert_allclose(kernel(X, X), reference(X, X), atol=1e-14)
    rows, gram = np.array([3, 1, 3, 0]), (RBF() + White(0.3)).gram(X, Resources())
    K = (gp.RBF()(X) + 0.3 * np.eye(40))[np.ix_(rows, rows)]
    assert_allclose(gram.block(rows, rows), K, atol=1e-14)
    assert_allclose(gram.matvec(np.ones((1, 4)), rows, rows)[0], K.sum(axis=1))
    noisy = KernelRidge(0.2, kernel=RBF() + White(0.3), tol=1e-12).fit(X, y)
    assert_allclose(noisy.predict(X), KernelRidge(0.5, kernel=RBF()).fit(X, y).predict(X))


@pytest.mark.parametrize(
    "name",
    [
        "SVR",
        "NuSVR",
        "SVC",
        "NuSVC",
        "OneClassSVM",
        "KernelRidge",
        "LSSVR",
        "LSSVC",
        "KernelLogisticRegression",
    ],
)
def test_every_estimator_fits_as_on_the_matrix(name):
    model = getattr(mercer, name)(kernel=mixed(), tol=1e-9)
    X, y = class_data(100) if is_classifier(model) else regression_data(100)
    K = mixed_reference(X, X[:70])
    for n_centers in [None, 25] if "n_centers" in model.get_params() else [None]:
        if n_centers:
            model.set_params(n_centers=n_centers)
        on_matrix = clone(model).set_params(kernel="precomputed").fit(K[:70], y[:70])
        model.fit(X[:70], y[:70])
        method = "decision_function" if hasattr(model, "decision_function") else "predict"
        assert model.report_.converged
        assert_allclose(getattr(model, method)(X), getattr(on_matrix, method)(K), atol=1e-4)


@pytest.mark.parametrize(
    "kernel",
    [
        2.0 * gp.RBF(LENGTHS) + gp.WhiteKernel(0.5),
        gp.Matern([2.0], "fixed", nu=0.5) * gp.DotProduct(0.5) + gp.RationalQuadratic(2, 0.3),
        gp.ExpSineSquared(3.0, 20.0).clone_with_theta(np.log([2.0, 30.0])),
    ],
    ids=repr,
)
def test_scikit_learns_kernels_run_on_the_tiles_as_they_would_as_functions(kernel, tmp_path):
    X, y = regression_data(60)
    assert_allclose(from_sklearn(kernel, keeps_noise=True)(X), kernel(X), atol=1e-13)
    model = LSSVR(kernel=kernel, tol=1e-12).fit(X, y)
    as_function = LSSVR(kernel=kernel.__call__, tol=1e-12).fit(X, y)
    assert_allclose(model.predict(X), as_function.predict(X), atol=1e-9)
    mercer.save(model, tmp_path / "m")
    assert_array_equal(mercer.load(tmp_path / "m").predict(X), model.predict(X))


def test_other_kernels_of_scikit_learn_stay_functions():
    class Doubled(gp.RBF):
        def __call__(self, X, Y=None):
            return 2 * super().__call__(X, Y)

    X, y = regression_data(30)
    for kernel in (gp.RBF() + gp.Matern(nu=0.7), gp.RBF() ** 2, Doubled()):
        model = KernelRidge(kernel=kernel).fit(X, y)
        expected = kernel(X, X) @ np.linalg.solve(kernel(X, X) + np.eye(30), y)
        assert_allclose(model.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (RBF(), "length_scale"),
        (2 * RBF() + Linear(), "k1__k2__length_scale"),
        (gp.RBF(), "length_scale"),
        (gp.Matern(nu=0.7), "length_scale"),
    ],
    ids=repr,
)
def test_changing_a_parameter_leaves_a_fitted_model_alone(kernel, name):
    X, y = regression_data(30)
    model = SVR(kernel=clone(kernel)).fit(X, y)
    before = pickle.loads(pickle.dumps(model)).predict(X)
    model.set_params(**{f"kernel__{name}": 3.0})
    assert model.get_params()[f"kernel__{name}"] == 3.0
    assert_array_equal(model.predict(X), before)
    assert not np.allclose(model.fit(X, y).predict(X), before)


def test_grids_reach_into_sums_and_products(tmp_path):
    X, y = regression_data(90)
    model, folds = LSSVR(0.1, kernel=2 * RBF() + Linear()), KFold(3)
    grid = {
        "kernel__k1__k2__length_scale": [0.3, [1, 9, 9, 9, 2]],
        "kernel__k2": [Linear(), Cosine()],
    }
    search = GridSearchCV(model, grid, cv=folds).fit(X, y)
    tuned = Tuned(model, grid, cv=folds, scale=False).fit(X, y)
    assert tuned.best_params_ == search.best_params_
    assert search.best_params_["kernel__k1__k2__length_scale"] == [1, 9, 9, 9, 2]
    assert_allclose(tuned.predict(X), search.predict(X), atol=1e-5)
    assert model.kernel == 2 * RBF() + Linear()
    mercer.save(tuned, tmp_path / "m")
    assert mercer.load(tmp_path / "m").best_params_ == tuned.best_params_


def test_a_search_leaves_the_kernels_of_its_grid_alone():
    X, y = regression_data(60)
    grid = {"kernel": [RBF(), Laplacian()], "kernel__length_scale": [0.7, 2.0, 300.0]}
    tuned = Tuned(LSSVR(), grid, cv=KFold(3), scale=False).fit(X, y)
    assert grid["kernel"] == [RBF(), Laplacian()]
    assert_allclose(
        tuned.predict(X), GridSearchCV(LSSVR(), grid, cv=3).fit(X, y).predict(X), atol=1e-5
    )


def test_a_tables_encoding_may_not_move_a_kernels_columns():
    table, grid = houses(60), {"alpha": [0.1]}
    model = Tuned(LSSVR(kernel=RBF(columns=[0])), grid).fit(table[["area", "zone"]], table["price"])
    alone = Tuned(LSSVR(kernel=RBF()), grid).fit(table[["area"]], table["price"])
    assert_allclose(model.predict(table[["area", "zone"]]), alone.predict(table[["area"]]))
    with pytest.raises(ValueError, match=r"moves, drops or widens that column \('area'\)"):
        Tuned(LSSVR(kernel=2 * RBF(columns=[1])), grid).fit(table[["zone", "area"]], table["price"])


def test_kernels_clone_compare_and_print():
    kernel = np.float64(2) * (RBF(np.array([1.0, 2.0]), columns=[0, 3]) + White(0.1)) * Linear()
    words = (
        "2.0 * (RBF(length_scale=[1.0, 2.0], columns=[0, 3]) + White(noise_level=0.1)) * Linear()"
    )
    assert repr(kernel) == words
    assert eval(words) == kernel == clone(kernel)
    assert clone(kernel).set_params(k1__k2__k1__columns=[0, 2]) != kernel
    assert RBF() != Matern(nu=np.inf)
    assert (2 * Matern(1, "fixed")).hyperparameters() == {
        "k1__constant_value": (1e-5, 1e5),
        "k2__length_scale": "fixed",
    }
    terms = [(term.weight, len(term.factors), term.is_white) for term in kernel.terms()]
    assert terms == [(2.0, 2, False), (0.2, 1, True)]


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("mapped", "nearly rbf")])
def test_models_save_and_export(case, tmp_path):
    X, y = regression_data(50)
    X[3] = 0
    model = SVR(kernel=CASES[case][0] + White(0.01)).fit(X[:30], y[:30])
    mercer.save(model, tmp_path / "m")
    loaded = mercer.load(tmp_path / "m")
    assert loaded.kernel == model.kernel
    assert_array_equal(loaded.predict(X), model.predict(X))
    mercer.export(model, path := str(tmp_path / "m.onnx"))
    onnxruntime = pytest.importorskip("onnxruntime")
    (exported,) = onnxruntime.InferenceSession(path).run(None, {"X": X})
    assert_allclose(exported, model.predict(X), rtol=0, atol=1e-9)


def test_only_plain_kernels_go_into_libsvms_format(tmp_path):
    X, y = class_data(40)
    model = SVC(kernel=RBF(2.0)).fit(X, y)
    mercer.export(model, tmp_path / "m", "libsvm")
    assert mercer.load(tmp_path / "m").gamma == model.gamma_ == 0.125
    for kernel in (RBF(LENGTHS), Linear(columns=[0]), 2 * RBF()):
        with pytest.raises(ValueError, match="LIBSVM's format cannot hold kernel"):
            mercer.export(SVC(kernel=kernel).fit(X, y), tmp_path / "m", "libsvm")


def test_support_vectors_are_mapped_once_for_all_terms_and_predictions():
    heights = []

    class Counted(LengthScales):
        def __call__(self, X):
            heights.append(len(X))
            return super().__call__(X)

    X, y = regression_data(30)
    kernel = Mapped(RBF(), Counted(LENGTHS)) + Mapped(Linear(), Counted(LENGTHS))
    model = LSSVR(kernel=kernel).fit(X, y)
    heights.clear()
    model.predict(X[:1])
    model.predict(X[:2])
    assert heights == [30, 1, 2]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: RBF(0), "'length_scale' parameter of RBF"),
        (lambda: RBF([1, np.nan]), "one for each column"),
        (lambda: RBF([1, 2]), "2 length scales, but it acts on 5 columns"),
        (lambda: RBF(1e-200), "float64's range"),
        (lambda: RBF(columns=[5]), "X has only 5"),
        (lambda: RBF(columns=[True, False]), "column positions"),
        (lambda: RBF().set_params(width=1), "Invalid parameter 'width'"),
        (lambda: (2 * RBF()).set_params(k2__gamma=-1), "'gamma' parameter"),
        (lambda: Periodic([1, 2]), "'length_scale' parameter of Periodic"),
        (lambda: Matern(nu=0.7), "'nu' parameter"),
        (lambda: -1 * RBF(), "factor must be a number > 0"),
        (lambda: RBF() + Precomputed(), "has a formula"),
        (lambda: RBF() + gp.RBF(), "kernel of mercer.kernels"),
        (lambda: RBF() + Chi2(), "Negative values"),
    ],
)
def test_mistakes_are_named(make, cause):
    X, y = regression_data(20)
    with pytest.raises(ValueError, match=cause):
        SVR(kernel=make()).fit(X - 1, y)


@pytest.mark.filterwarnings("ignore::mercer.UselessFitWarning")
def test_tiny_kernel_values_reach_the_scores():
    X, y = np.array([[0.0], [50.0]]), np.array([1.0, -1.0])
    new = np.array([[16.0], [24.9], [25.1], [34.0]])
    expected = np.exp(-cdist(new, X, "sqeuclidean")) @ y / 2
    for kernel in ("rbf", RBF(1.0) * RBF(1.0)):
        assert_allclose(KernelRidge(kernel=kernel, gamma=1).fit(X, y).predict(new), expected, 1e-9)


@pytest.mark.filterwarnings("ignore::mercer.UselessFitWarning")
def test_the_course_exercise_with_a_narrow_kernel(data_file):
    table = np.loadtxt(data_file("files/hw2_lssvm_all.dat"))
    X, y = table[:, :-1], table[:, -1]
    scores = KernelRidge(1, kernel="rbf", gamma=32).fit(X[:400], y[:400]).predict(X[400:])
    assert np.mean(np.sign(scores) != y[400:]) == 0.45

"""The cases that ``fits`` times. Each suite is one table, with a summary line for each group."""

from dataclasses import dataclass, field
from functools import partial
from itertools import product

from benchmarks.datasets import Data

INTELEX, SKLEARN = ("intelex",), ("scikit-learn",)
BOTH = INTELEX + SKLEARN
GAMMA_FACTORS = (0.5, 1, 2)
DEFAULT_PARAMETERS = {
    "LinearSVR": {"loss": "epsilon_insensitive", "C": 1},
    "LinearSVC": {"loss": "squared_hinge", "C": 1},
    "LogisticRegression": {"C": 1},
    "Ridge": {"alpha": 1},
}
"""The default parameters of the linear models."""


@dataclass(frozen=True)
class Case:
    """An estimator, its parameters, a data set and the libraries to compare with."""

    group: str
    model: str
    data: Data
    peers: tuple[str, ...]
    parameters: dict = field(default_factory=dict)
    matches_accuracy: bool = False
    """Whether peers are run to Mercer's accuracy, and not at their defaults."""
    gamma_factor: float = 1
    """gamma is ``gamma_factor / n_features``."""

    @property
    def is_linear(self):
        return self.model in DEFAULT_PARAMETERS

    @property
    def groups(self):
        """The names of the summary lines that include this case."""
        if self.parameters == DEFAULT_PARAMETERS.get(self.model):
            return self.group, "default losses", f"default {self.model}"
        return (self.group,)

    @property
    def settings(self):
        words = [f"{key}={value}" for key, value in self.parameters.items()]
        if self.gamma_factor != 1:
            words.append(f"gamma={self.gamma_factor}/columns")
        return ", ".join(words)

    def __str__(self):
        return f"{self.data.name} {self.model}({self.settings})"


def _with_gammas(names, values):
    """Yield (data set, value, gamma factor), cycling the factors as in a Latin square."""
    for (i, name), (j, value) in product(enumerate(names), enumerate(values)):
        yield name, value, GAMMA_FACTORS[(i + j) % len(GAMMA_FACTORS)]


REGRESSION_SETS = [
    "kin8nm",
    "cpu_act",
    "power_plant",
    "ailerons",
    "pol",
    "elevators",
    "bike_hourly",
    "california_housing",
]


def svr():
    # Plain scikit-learn is several times slower than intelex here, so it runs the small cases only.
    for name, C, factor in _with_gammas([*REGRESSION_SETS, "kin40k", "protein"], (1, 10, 100)):
        peers = BOTH if C == 1 and name in REGRESSION_SETS[:4] else INTELEX
        yield Case("SVR", "SVR", Data(name), peers, {"C": C}, gamma_factor=factor)


def ridge():
    for name, alpha, factor in _with_gammas(REGRESSION_SETS, (1, 0.01)):
        data = Data(name, 20_000)
        for model in ("KernelRidge", "LSSVR"):
            yield Case(model, model, data, SKLEARN, {"alpha": alpha}, gamma_factor=factor)


def shapes():
    for model, peers in (("SVR", BOTH), ("KernelRidge", SKLEARN)):
        for name in ("concrete", "cpu_act"):
            yield Case("200 rows", model, Data(name, 200), peers)
        for name in ("kin8nm", "elevators"):
            data = Data(name, 6000)
            yield Case("other kernels", model, data, peers, {"kernel": "poly", "coef0": 1})
            yield Case("other kernels", model, data, SKLEARN, {"kernel": "laplacian"})
        yield Case("sparse rows", model, Data("a9a", 8000), peers)
        yield Case("sparse rows", model, Data("reuters_r8"), peers, {"gamma": 0.002})
        yield Case("1,000 columns", model, Data("wide", 4000), peers)
        yield Case("1,000 columns", model, Data("permeability"), peers)


def large():
    for model in ("SVR", "KernelRidge"):
        for n_rows in (20_000, 100_000):
            yield Case(model, model, Data("flights", n_rows), (), {"cache_size": 1000})


def svc():
    names = ("magic", "ijcnn1", "adult", "a9a", "letter", "shuttle", "mnist_5k")
    for name, C, factor in _with_gammas(names, (1, 100)):
        # Plain scikit-learn is left out of the large two-class sets, to save time.
        peers = INTELEX if name in ("ijcnn1", "adult", "a9a") else BOTH
        yield Case("SVC", "SVC", Data(name), peers, {"C": C}, gamma_factor=factor)
    yield Case("10 well-separated classes", "SVC", Data("10_classes", 9000), BOTH)
    # intelex takes about 10 ms for each pair of classes, and here are 79,800.
    yield Case("400 classes", "SVC", Data("400_classes", 4000), SKLEARN)
    for name in ("kin8nm", "california_housing"):
        yield Case("nu and one-class", "NuSVR", Data(name), BOTH)
    for name in ("magic", "letter"):
        yield Case("nu and one-class", "NuSVC", Data(name), BOTH)
        yield Case("nu and one-class", "OneClassSVM", Data(name), SKLEARN)


def probabilities():
    for name in ("spambase", "magic", "ijcnn1", "letter", "shuttle", "mnist_5k"):
        data = Data(name, 15_000)
        yield Case("SVC", "SVC", data, ())
        yield Case("probability=True", "SVC", data, SKLEARN, {"probability": True})
    for name in ("magic", "ijcnn1", "letter", "shuttle"):
        for model in ("LSSVC", "KernelLogisticRegression"):
            yield Case(model, model, Data(name, 15_000), ())


def linear():
    regression, classes = (
        [Data("protein"), Data("flights", 300_000)],
        [Data("ijcnn1"), Data("adult")],
    )
    text = [Data("a9a"), Data("w8a"), Data("reuters_r8", positive=2), Data("documents", 500_000)]
    both = (*SKLEARN, "liblinear")
    for model, loss, sets in (
        ("LinearSVR", "epsilon_insensitive", regression),
        ("LinearSVC", "hinge", classes),
    ):
        for data, C in product(sets, (1, 100)):
            yield Case("tube and hinge, dense", model, data, SKLEARN, {"loss": loss, "C": C})
    smooth = partial(Case, "smooth losses, dense", matches_accuracy=True)
    for data in regression:
        yield smooth("Ridge", data, SKLEARN, {"alpha": 1})
        yield smooth("LinearSVR", data, both, {"loss": "squared_epsilon_insensitive", "C": 1})
    for data, C in product(classes, (1, 100)):
        yield smooth("LinearSVC", data, both, {"loss": "squared_hinge", "C": C})
        yield smooth("LogisticRegression", data, both, {"C": C})
    for data in text:
        for loss in ("hinge", "squared_hinge"):
            yield Case("sparse", "LinearSVC", data, both, {"loss": loss, "C": 1}, True)
        yield Case("sparse", "LogisticRegression", data, both, {"C": 1}, True)
        yield Case("sparse", "Ridge", data, SKLEARN, {"alpha": 1}, True)


def hard():
    for name in ("power_plant", "kin8nm", "california_housing", "magic"):
        for C in (1, 10, 100, 1000, 10_000, 100_000):
            peers = INTELEX if (name, C) == ("power_plant", 10_000) else ()
            yield Case("large C", "SVC" if name == "magic" else "SVR", Data(name), peers, {"C": C})


def centres():
    for model, n_centers in (("KernelRidge", 2000), ("SVR", 1000)):
        yield Case(model, model, Data("flights", 300_000), SKLEARN, {"n_centers": n_centers})
        for n_rows in (1_000_000, 5_000_000):
            yield Case(model, model, Data("tall", n_rows), (), {"n_centers": 500})
    yield Case("SVR", "SVR", Data("flights", 100_000), (), {"n_centers": 2000, "C": 2050})


SUITES = {
    suite.__name__: suite
    for suite in (svr, svc, ridge, linear, hard, centres, shapes, large, probabilities)
}

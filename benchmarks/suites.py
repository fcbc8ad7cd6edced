"""The cases. A suite is one table, in groups that each get a summary line."""

from dataclasses import dataclass, field

from benchmarks.datasets import Data

INTELEX, SKLEARN = ("intelex",), ("scikit-learn",)
BOTH = INTELEX + SKLEARN


@dataclass(frozen=True)
class Case:
    group: str
    model: str
    data: Data
    peers: tuple[str, ...]
    parameters: dict = field(default_factory=dict)

    @property
    def settings(self):
        return ", ".join(f"{key}={value}" for key, value in self.parameters.items())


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
    # Plain scikit-learn runs at C=1 only, on the smaller sets: it is never the faster peer here.
    for name in [*REGRESSION_SETS, "kin40k", "protein"]:
        for C in (1, 10, 100):
            peers = BOTH if C == 1 and name in REGRESSION_SETS else INTELEX
            yield Case("SVR", "SVR", Data(name), peers, {"C": C})


def ridge():
    for name in [*REGRESSION_SETS, "kin40k"]:
        for alpha in (1, 0.01):
            for model in ("KernelRidge", "LSSVR"):
                yield Case(model, model, Data(name, 20_000), SKLEARN, {"alpha": alpha})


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


SUITES = {suite.__name__: suite for suite in (svr, ridge, shapes, large)}

"""Times a Gaussian process with an ARD Matern 5/2 kernel, against scikit-learn and gpflash."""

import numpy as np
from scipy import stats
from sklearn import gaussian_process
from sklearn.gaussian_process import kernels

import mercer
from benchmarks import datasets, measure
from benchmarks.contenders import is_installed
from benchmarks.datasets import Data
from benchmarks.processes import isolated, logging_failure

LARGE = Data("kin40k", 10_000)
CASES = [
    Data("ailerons", 300),
    Data("concrete", 500),
    Data("kin8nm", 1000),
    Data("cpu_act", 1000),
    Data("protein", 2000),
    Data("kin40k", 3000),
    LARGE,
]
_WARM_UP_ROWS = 60


def matern(lengths, amplitude=1.0, noise=0.1):
    """Return a Matern 5/2 kernel plus white noise, with gpflash's lower bound on the noise."""
    return amplitude * kernels.Matern(lengths, nu=2.5) + kernels.WhiteKernel(noise, (1e-8, 1e5))


def _fit(library, X, y):
    """Return the fitted kernel."""
    if library != "gpflash":
        module = mercer if library == "mercer" else gaussian_process
        return module.GaussianProcessRegressor(matern(np.ones(X.shape[1]))).fit(X, y).kernel_
    import gpflash

    options = gpflash.OptzOptions()
    options.model_options.has_mean_model_constant = False  # A mean of 0, as the others have.
    found = gpflash.GaussianProcess(options).fit(X, y, sig2_f_val=-1.0).hp_val_struct()
    return matern(1 / np.array(found.hp_gamma_vec), found.hp_sig2_k, found.hp_sig2_f_val)


def _run(library, X, y, max_runs, pipe):
    _fit(library, X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS])
    fits, growth = [], measure.memory_growth_meter()
    pipe.send(None)
    times = measure.run_times(lambda: fits.append(_fit(library, X, y)), max_runs)
    pipe.send((times, fits[0], growth()))


def _timed_fit(library, X, y, max_runs):
    """Return the times, the kernel and the peak MB. A stopped peer has no kernel."""
    with isolated(_run, library, X, y, max_runs) as pipe:
        pipe.recv()
        is_done = pipe.poll(None if library == "mercer" else measure.TIME_LIMIT)
        return pipe.recv() if is_done else ([measure.TIME_LIMIT], None, None)


def likelihood(kernel, X, y):
    """Return the log marginal likelihood, computed by scikit-learn for every library's kernel."""
    referee = gaussian_process.GaussianProcessRegressor(kernel, optimizer=None)
    return referee.fit(X, y).log_marginal_likelihood_value_


def _rows(data, folder, ratios):
    """Yield a case's lines, and add to each peer's list of ratios."""
    X, y, _, _ = datasets.load(folder, data, is_regression=True)
    name = f"{data.name} {X.shape[0]:,} x {X.shape[1]}"
    peers = [] if data is LARGE else list(ratios)  # That one is there for its memory.
    sides, fits = [], {}
    for library in (*peers, "mercer"):
        times, *fits[library] = _timed_fit(library, X, y, measure.min_run_count(sides))
        sides.append(times)
    *theirs, ours = measure.best_of_equal_runs(sides)
    kernel, memory = fits["mercer"]
    score = f"{likelihood(kernel, X, y):.2f}" if peers else ""
    yield f"|{name}|mercer|{ours:.3g}||{score}|{memory:,.0f}|"
    for peer, seconds in zip(peers, theirs, strict=True):
        kernel, memory = fits[peer]
        ratios[peer].append(seconds / ours)
        if kernel is None:
            yield f"||{peer}|over {seconds}|over {seconds / ours:.1f}x|||"
        else:
            cells = f"{seconds / ours:.1f}x|{likelihood(kernel, X, y):.2f}|{memory:,.0f}"
            yield f"||{peer}|{seconds:.3g}|{cells}|"


def table(folder, only):
    ratios = {peer: [] for peer in filter(is_installed, ["scikit-learn", "gpflash"])}
    yield "|data|library|fit s|ratio|log likelihood|peak MB|\n|-|-|-|-|-|-|"
    for data in (each for each in CASES if only in each.name):
        with logging_failure(data):
            yield from _rows(data, folder, ratios)
    means = ", ".join(f"{peer} {stats.gmean(each):.1f}x" for peer, each in ratios.items() if each)
    yield f"\nGeometric means of the ratios, with a stopped peer at its limit: {means}."

"""Times the command line as whole processes, against LIBSVM's and LIBLINEAR's programs."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import mercer
from benchmarks import datasets, measure
from benchmarks.datasets import Data
from benchmarks.processes import logging_failure
from mercer.io.libsvm.text import read_libsvm

MERCER = str(Path(sys.executable).with_name("mercer"))
PROGRAMS = [
    *("svm-train ijcnn1 m", "svm-predict ijcnn1 m out"),
    *("svm-train -s 3 protein m", "svm-predict protein m out"),
    *("svm-scale ijcnn1", "svm-scale -l 0 documents"),
    *("liblinear-train -s 0 documents m", "liblinear-predict documents m out"),
    *("liblinear-train documents m", "liblinear-train -s 4 documents m"),
    *("liblinear-train -s 5 documents m", "liblinear-train -s 6 documents m"),
    *("svm-scale tiny", "svm-train -s 3 tiny m", "svm-predict tiny m out"),
]
TABLE_COMMANDS = [
    "--help",
    "fit small.csv -t y -o m",
    "predict m small.csv -o out",
    "predict m small.csv --calibrate small.csv --quantiles 0.1 0.9 --unfamiliar -o out",
    "evaluate m small.csv",
    "inspect m",
    "export m -o m.onnx",
    "compare small.csv -t y",
    "fit small.csv -t y -m svr --set kernel=learned -o m",
    "fit small-classes.csv -t y --threshold f1 -o m",
    "predict m small.csv --set 0.9 --by-class -o out",
    "fit train-classes.csv -t y -o m",
    "evaluate m train-classes.csv --set 0.9",
    "fit train.csv -t y -m svr -o m",
    "fit train.csv -t y -o m --report page",
    "predict m large.csv --interval 0.9 -o out",
]
TABLE_ROWS = {"small": 200, "train": 5000, "large": 5_000_000}
# A child's peak memory counts its parent's, so a small process starts the command.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)
_MAX_RUNS = 3


def _last_compilation():
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(mercer.__file__).parent)
    return max((file.stat().st_mtime_ns for file in folder.rglob("*.nbc")), default=0)


def _run(argv, limit=None):
    """Return a process's wall time in seconds, running it again if it compiled code."""
    for _ in range(3):
        compiled = _last_compilation()
        started = time.perf_counter()
        with (
            open("output", "w") as output,
            subprocess.Popen(argv, stdout=output, stderr=output) as child,
        ):
            # A wait with a timeout would poll, and so round the time up.
            watchdog = threading.Timer(limit, child.kill)
            watchdog.start()
            try:
                child.wait()
            finally:
                watchdog.cancel()
        seconds = time.perf_counter() - started
        if _last_compilation() == compiled:
            break
    if limit and seconds >= limit:
        return limit
    if child.returncode:
        raise RuntimeError(Path("output").read_text()[-1000:])
    return seconds


def _times(argv, max_runs, limit=None):
    times = []
    while sum(times) < 2 * measure.REPEAT_SECONDS and len(times) < max_runs:
        times.append(_run(argv, limit))
    return times


def _compare_with_original(line):
    argv = line.split()
    if not shutil.which(argv[0]):
        return f"|`{line}`|{min(_times([MERCER, *argv], _MAX_RUNS)):.2f}|||"
    their_times = _times(argv, _MAX_RUNS, limit=measure.TIME_LIMIT)
    sides = [_times([MERCER, *argv], len(their_times)), their_times]
    ours, theirs = measure.best_of_equal_runs(sides)
    bound = ">" if theirs == measure.TIME_LIMIT else ""
    return f"|`{line}`|{ours:.2f}|{bound}{theirs:.3g}|{bound}{theirs / ours:.2g}|"


def _write_libsvm(folder, name):
    if name == "documents":
        X, y = datasets.documents(300_000)
        dump_svmlight_file(X.astype("float32"), y, name, zero_based=False)
        return
    X, y = datasets.read(folder, Data("ijcnn1" if name == "ijcnn1" else "protein"))
    if name != "ijcnn1":
        X = (X - X.mean(axis=0)) / X.std(axis=0)
    n_rows = 100 if name == "tiny" else 40_000
    dump_svmlight_file(X[:n_rows].round(6), y[:n_rows], name, zero_based=False)


def _programs(folder, lines):
    names = ("tiny", "ijcnn1", "protein", "documents")
    names = [name for name in names if any(name in line for line in lines)]
    for name in names:
        _write_libsvm(folder, name)
    yield "|whole process|Mercer s|original s|ratio|\n|-|-|-|-|"
    for line in lines:
        with logging_failure(line):
            yield _compare_with_original(line)
    yield "\n|reading LIBSVM text|Mercer s|scikit-learn s|ratio|\n|-|-|-|-|"
    for name in names:
        readers = partial(load_svmlight_file, name), partial(read_libsvm, name)
        theirs, ours = measure.side_by_side(*readers)
        yield f"|{name}|{ours:.2g}|{theirs:.2g}|{theirs / ours:.1f}|"


def _tables(lines):
    sizes = {name: rows for name, rows in TABLE_ROWS.items() if any(name in each for each in lines)}
    X, y = datasets.tall(max(sizes.values(), default=0))
    frame = pd.DataFrame(X.round(5)).add_prefix("x").assign(y=y.round(5))
    for name, n_rows in sizes.items():
        pyarrow.csv.write_csv(pyarrow.table(frame[:n_rows]), f"{name}.csv")
        if name in ("small", "train"):
            signs = frame[:n_rows].assign(y=np.where(y[:n_rows] > 0, "plus", "minus"))
            signs.to_csv(f"{name}-classes.csv", index=False)
    yield "\n|command|seconds|peak MB|\n|-|-|-|"
    for line in lines:
        with logging_failure(line):
            seconds = _run([sys.executable, "-c", _PEAK, MERCER, *line.split()])
            peak = float(Path("output").read_text().split()[-1])
            yield f"|`mercer {line}`|{seconds:.2f}|{peak:.0f}|"


def table(folder, only):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        yield from _programs(folder, [line for line in PROGRAMS if only in line])
        yield from _tables([line for line in TABLE_COMMANDS if only in line])

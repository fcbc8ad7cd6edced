"""Times whole processes of the command line, beside LIBSVM's and LIBLINEAR's programs."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.csv
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks import datasets
from benchmarks.datasets import Data
from benchmarks.measure import TIME_LIMIT, best_time
from mercer.io.tables.libsvm_text import read_libsvm

MERCER = str(Path(sys.executable).with_name("mercer"))
# A child's peak memory counts its parent's, so a small process starts the command.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


def _seconds(*words):
    times = []
    while sum(times) < 2 and len(times) < 3:
        started = time.perf_counter()
        try:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            subprocess.run(words, check=True, timeout=TIME_LIMIT, **quiet)
        except subprocess.TimeoutExpired:
            return TIME_LIMIT
        times.append(time.perf_counter() - started)
    return min(times)


def _beside_original(line):
    words = line.split()
    ours = _seconds(MERCER, *words)
    if not shutil.which(words[0]):
        return f"|`{line}`|{ours:.2f}|||"
    theirs = _seconds(*words)
    more = ">" * (theirs == TIME_LIMIT)
    return f"|`{line}`|{ours:.2f}|{more}{theirs:.3g}|{more}{theirs / ours:.2g}|"


def _programs(folder, only):
    for name, is_regression in (("ijcnn1", False), ("protein", True)):
        X, y = datasets.read(folder, Data(name))
        X = (X - X.mean(axis=0)) / X.std(axis=0) if is_regression else X
        dump_svmlight_file(X[:40_000].round(6), y[:40_000], name, zero_based=False)
    dump_svmlight_file(X[:100].round(6), y[:100], "tiny", zero_based=False)
    X, y = datasets.documents(300_000)
    dump_svmlight_file(X.astype("float32"), y, "documents", zero_based=False)
    yield "|whole process|Mercer s|original s|ratio|\n|-|-|-|-|"
    lines = [
        *("svm-train ijcnn1 m", "svm-predict ijcnn1 m out"),
        *("svm-train -s 3 protein m", "svm-predict protein m out"),
        *("svm-scale ijcnn1", "svm-scale -l 0 documents"),
        *("liblinear-train -s 0 documents m", "liblinear-predict documents m out"),
        *("svm-scale tiny", "svm-train -s 3 tiny m", "svm-predict tiny m out"),
    ]
    yield from (_beside_original(line) for line in lines if only in line)
    yield "\n|reading LIBSVM text|Mercer s|scikit-learn s|ratio|\n|-|-|-|-|"
    for name in ("tiny", "ijcnn1", "protein", "documents"):
        ours, theirs = (best_time(lambda: read(name)) for read in (read_libsvm, load_svmlight_file))  # noqa: B023
        yield f"|{name}|{ours:.2g}|{theirs:.2g}|{theirs / ours:.1f}|"


def _tables():
    X, y = datasets.tall(5_000_000)
    frame = pd.DataFrame(X.round(5)).add_prefix("x").assign(y=y.round(5))
    for name, n_rows in (("small", 200), ("train", 5000), ("large", len(y))):
        pyarrow.csv.write_csv(pyarrow.table(frame[:n_rows]), f"{name}.csv")
    yield "\n|command|seconds|peak MB|\n|-|-|-|"
    for line in (
        "--help",
        "fit small.csv -t y -o m",
        "predict m small.csv -o out",
        "evaluate m small.csv",
        "inspect m",
        "export m -o m.onnx",
        "compare small.csv -t y",
        "fit train.csv -t y -o m --report page",
        "predict m large.csv --interval 0.9 -o out",
    ):
        started, command = time.perf_counter(), [sys.executable, "-c", _PEAK, MERCER, *line.split()]
        peak = subprocess.run(command, capture_output=True, check=True).stdout.split()[-1]
        yield f"|`mercer {line}`|{time.perf_counter() - started:.2f}|{float(peak):.0f}|"


def table(folder, only):
    folder = os.path.abspath(folder)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        yield from _programs(Path(folder), only)
        yield from _tables()

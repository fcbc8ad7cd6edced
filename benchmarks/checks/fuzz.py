"""Feeds damaged files to the commands, under a cap on time and memory.

``python -m benchmarks.checks.fuzz COUNT [FIRST_SEED]`` prints each fault with its seed. A command
must succeed or end with a message: a traceback, a crash or a hang is a fault.
"""

import io
import os
import re
import resource
import shutil
import sys
import tempfile
import traceback
import zipfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import mercer
from benchmarks.processes import parallel_futures
from mercer.cli.main import run as run_command

MAX_SECONDS, MAX_BYTES = 20, 8 * 2**30
_FIT = "fit {} -t y -m ridge -q -o out"
COMMANDS = {
    "table.csv": [_FIT, "predict table.mercer {} -o out", "evaluate table.mercer {}"],
    "euro.csv": [_FIT, "fit {} -t kind -m ridge-classifier -q", "predict table.mercer {} -o out"],
    "spaces.dat": ["fit {} -t last -m ridge -q", "predict plain.mercer {} --ignore last -o out"],
    "table.xlsx": [_FIT],
    "table.parquet": [_FIT],
    "table.csv.gz": [_FIT],
    "data.txt": [
        "svm-scale {}",
        "svm-predict {} svm.model out",
        "liblinear-predict {} linear.model out",
        "svm-train -c 0.01 {} out",
        "svm-train -s 3 {} out",
        "liblinear-train -s 13 {} out",
    ],
    "svm.model": ["svm-predict -b 1 data.txt {} out", "predict {} data.txt -o out", "inspect {}"],
    "linear.model": ["liblinear-predict -b 1 data.txt {} out", "predict {} data.txt -o out"],
    "range": ["svm-scale -r {} data.txt"],
    "table.mercer": ["predict {} table.csv --interval 0.5 -o out", "inspect {}"],
    "plain.mercer": ["predict {} data.txt -o out", "inspect {}", "export {} -o out.onnx"],
}
SAVED_MODELS = sorted(Path(__file__).parents[2].glob("tests/models/format*/*.mercer"))
"""A model of each family in each released format. They are half of the damaged files."""
_MODEL_COMMANDS = ["predict {} rows.csv -o out"] * 3 + ["inspect {}", "export {} -o out.onnx"]
_TOKENS = [
    *(b"", b"0", b"-1", b"1", b"2.5", b"1e308", b"1e-320", b"1e999"),
    *(b"nan", b"99999999", b"9" * 30),
    *(b"null", b"true", b'"x"', b"[]", b"{}", b"[1]", b'"', b",", b";", b":", b"\n", b"\r", b"\t"),
    *(b" ", b"\0", b"#", b"%", b"\xff", "é٣".encode(), b"31/12/9999", b"25:61", b'{"array": 0}'),
]


def write_samples():
    """Write a valid file of each kind into the current folder."""
    random = np.random.default_rng(0)
    X = random.random((210, 3)).round(3)
    codes = np.arange(210) % 3
    frame = pd.DataFrame({"x": 900 * X[:, 0].round(2), "kind": np.array(["a", "b c", "d"])[codes]})
    frame["day"] = pd.date_range("2020-01-13", periods=210)
    frame["y"] = X[:, 0] ** 2 * X[:, 1]
    mercer.save(
        mercer.Tuned(mercer.SVR(), {"C": [1]}).fit(frame.iloc[:, :3], frame["y"]), "table.mercer"
    )
    frame, X, codes = frame[:12], X[:12], codes[:12]
    for name in ("table.csv", "table.csv.gz"):
        frame.to_csv(name, index=False)
    frame.to_csv("euro.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    frame.to_excel("table.xlsx", index=False)
    frame.to_parquet("table.parquet")
    np.savetxt("spaces.dat", np.column_stack([X, codes]), "%g")
    dump_svmlight_file(X, codes, "data.txt", zero_based=False)
    mercer.save(mercer.SVC(probability=True).fit(sparse.csr_array(X), codes), "plain.mercer")
    for line in ("svm-train -b 1 data.txt svm.model", "svm-scale -y 0 1 -s range data.txt"):
        run_command(line.split())
    run_command(["liblinear-train", "-s", "0", "-B", "1", "data.txt", "linear.model"])


def _write_rows_for(path):
    """Write rows that a saved model accepts."""
    model, random = mercer.load(path), np.random.default_rng(0)
    if hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_"):
        np.savetxt("rows.csv", random.random((6, model.n_features_in_)), "%.3f", ",")
        return
    numbers = pd.DataFrame(random.random((6, 8)).round(3), columns=[*"abcde", "id", "area", "age"])
    words = {"zone": "north", "grade": "mid", "sold": "14/05/2023", "time": "3:15", "price": 200}
    words |= {"street": "street 3", "advert": "a quiet garden", "photo": "[0.1, 0.2, 0.3]"}
    numbers.assign(**words).to_csv("rows.csv", index=False)


def _damaged(data, random):
    for _ in range(random.integers(1, 4)):
        words = list(re.finditer(rb'"[^"\n]*"|[-\w.]+|\W', data)) or [re.match(b"", data)]
        start, stop = words[random.integers(len(words))].span()
        other = words[random.integers(len(words))]
        token = _TOKENS[random.integers(len(_TOKENS))]
        choices = [*[token] * 5, other[0], data[other.start() :][:60], random.bytes(1)]
        replacement = choices[random.integers(len(choices))]
        rest = data[stop:] if random.random() > 0.03 else b""
        data = data[:start] + replacement + rest
    return data


def _damaged_file(name, random):
    if not zipfile.is_zipfile(name) or random.random() < 0.1:
        return _damaged(Path(name).read_bytes(), random)
    # Damage within a member passes the archive's own checksum.
    with zipfile.ZipFile(name) as source, zipfile.ZipFile(out := io.BytesIO(), "w") as copy:
        names = source.namelist()
        likely = [each for each in names if each.endswith((".json", "sheet1.xml"))]
        chosen = random.choice(likely if random.random() < 0.6 else names)
        for member in names:
            data = source.read(member)
            copy.writestr(member, _damaged(data, random) if member == chosen else data)
    return out.getvalue()


def verdict(seed):
    """Return the result of one command on one corrupted file. Call it in the samples' folder."""
    random = np.random.default_rng(seed)
    if seed % 2:
        path = random.choice(SAVED_MODELS)
        name, lines = f"{path.parent.name}-{path.name}", _MODEL_COMMANDS
        shutil.copyfile(path, name)
        _write_rows_for(path)
    else:
        name = str(random.choice(list(COMMANDS)))
        lines = COMMANDS[name]
    line = str(random.choice(lines)).format(f"bad-{name}")
    Path(f"bad-{name}").write_bytes(_damaged_file(name, random))
    try:
        return "refused, with a message" if run_command(line.split()) else "read"
    except BaseException as error:
        frames = [
            each for each in traceback.extract_tb(error.__traceback__) if "mercer" in each.filename
        ]
        return f"TRACEBACK {line}: {error!r:.120} in {frames[-1].name}"


def _prepare(scratch):
    os.chdir(tempfile.mkdtemp(dir=scratch))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    write_samples()
    for path in SAVED_MODELS:  # Compiles their predictions, which would look like a hang.
        _write_rows_for(path)
        assert not run_command(["predict", str(path), "rows.csv", "-o", "out"]), path


def run(count, first=0):
    """Yield Markdown lines: a list of the faults, then counts of the verdicts."""
    verdicts, seeds = Counter(), range(first, first + count)
    with tempfile.TemporaryDirectory() as scratch:
        for seed, future in parallel_futures(
            verdict, seeds, MAX_SECONDS, partial(_prepare, scratch)
        ):
            if error := future.exception():
                found = "HANG" if isinstance(error, TimeoutError) else f"CRASH {error!r:.120}"
            else:
                found = future.result()
            verdicts[found.split()[0] if found[0].isupper() else found] += 1
            if found[0].isupper():
                yield f"- seed {seed}: {found}"
    yield "\n|verdict|damaged files|\n|-|-|"
    yield from (f"|{found}|{number:,}|" for found, number in verdicts.most_common())


if __name__ == "__main__":
    for text in run(*map(int, sys.argv[1:])):
        print(text, flush=True)

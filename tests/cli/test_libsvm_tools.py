"""The drop-in programs, against the originals and the Practical Guide."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import mercer
from tests.conftest import class_data, regression_data


def original(program, *words):
    if not shutil.which(program):
        pytest.skip(f"needs {program}, from Debian's libsvm-tools and liblinear-tools")
    command = [program, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def write_data(n_classes, is_matrix=False):
    X, y = class_data(240, n_classes) if n_classes else regression_data(240)
    y = np.array([7, -2, 30, 4])[y] if n_classes else y
    if is_matrix:
        X = np.column_stack([np.arange(240) + 1, X @ X[:120].T + 1])
    for name, part in (("train", slice(120)), ("test", slice(120, None))):
        dump_svmlight_file(X[part], y[part], name, zero_based=is_matrix)


def numbers_in(text):
    return np.array(re.findall(r"-?[\d.]*\d(?:e[-+]\d+)?", text), float)


def check_both_predict(mercer_command, program, model, *flags):
    ours = mercer_command(program, *flags, "test", model, "ours").out
    theirs = original(program, *flags, "test", model, "theirs")
    assert ours == theirs
    outputs = [numbers_in(Path(name).read_text()) for name in ("ours", "theirs")]
    assert_allclose(*outputs, rtol=1e-5 if "1" in flags else 1e-9, atol=1e-12)
    return outputs[0]


@pytest.mark.parametrize("kernel", range(5))
@pytest.mark.parametrize(
    ("kind", "n_classes"), [(0, 2), (0, 4), (1, 2), (1, 3), (2, 2), (3, 0), (4, 0)]
)
def test_libsvm_models_cross_both_ways(kind, n_classes, kernel, mercer_command):
    write_data(n_classes, kernel == 4)
    probabilities = ("-b", "0" if kind == 2 else "1")
    flags = (
        "-s",
        kind,
        "-t",
        kernel,
        "-g",
        0.05 if kernel == 3 else 0.3,
        "-n",
        0.77,
        "-e",
        1e-7,
        *probabilities,
    )
    ours = mercer_command(
        "svm-train", *flags, "-r", -0.5 * (kernel == 3), "train", "ours.model"
    ).out
    theirs = original("svm-train", *flags[:-2], "-r", -0.5 * (kernel == 3), "train", "plain.model")
    original("svm-train", *flags, "-r", -0.5 * (kernel == 3), "train")
    answers = []
    for model in ("ours.model", "train.model"):
        check_both_predict(mercer_command, "svm-predict", model, *probabilities)
        answers.append(check_both_predict(mercer_command, "svm-predict", model))
    if kernel != 3:  # The sigmoid's stationary point need not be LIBSVM's.
        assert np.mean(np.isclose(*answers, atol=1e-3)) > 0.98
        for name in ("obj", "rho", "nu", "C", "epsilon"):
            found = (re.findall(rf"\b{name} = ([-\d.]+)", text) for text in (ours, theirs))
            assert_allclose(*(np.array(each, float) for each in found), rtol=1e-3, atol=1e-3)
    X = load_svmlight_file("test", zero_based=kernel == 4)[0][:, int(kernel == 4) :]
    assert_allclose(mercer.load("train.model").predict(X), answers[1], atol=1e-9)


@pytest.mark.parametrize("bias", [-1, 2])
@pytest.mark.parametrize(
    ("solver", "n_classes"),
    [(s, k) for s in range(8) for k in (2, 4)] + [(s, 0) for s in (11, 12, 13)],
)
def test_liblinear_models_cross_both_ways(solver, n_classes, bias, mercer_command):
    write_data(n_classes)
    flags = "-s", solver, "-B", bias, "-c", 0.2, "-e", 1e-8, *("-w-2", 3) * bool(n_classes), "train"
    mercer_command("liblinear-train", *flags, "ours.model")
    original("liblinear-train", *flags)
    for model in ("ours.model", "train.model"):
        if solver in (0, 6, 7):
            check_both_predict(mercer_command, "liblinear-predict", model, "-b", "1")
        answers = check_both_predict(mercer_command, "liblinear-predict", model)
    ours, theirs = (Path(name).read_text().split("\nw\n") for name in ("ours.model", "train.model"))
    assert ours[0] == theirs[0]
    assert_allclose(numbers_in(ours[1]), numbers_in(theirs[1]), atol=5e-3)
    if solver in (5, 6):
        assert ((numbers_in(ours[1]) == 0) == (numbers_in(theirs[1]) == 0)).all()
    assert_allclose(mercer.load("train.model").predict(load_svmlight_file("test")[0]), answers)


def test_linear_one_class_models_cross_both_ways(mercer_command):
    binding = pytest.importorskip("liblinear.liblinearutil")  # Debian's programs are too old.
    X = class_data(120)[0] + 2
    dump_svmlight_file(X, np.ones(120), "train", zero_based=False)
    mercer_command("liblinear-train", "-s", 21, "-n", 0.3, "train", "ours.model")
    rows = binding.svm_read_problem("train")
    binding.save_model("theirs.model", binding.train(*rows, "-q -s 21 -n 0.3 -e 1e-8"))
    mercer.export(mercer.load("theirs.model"), "again.model", "liblinear")
    expected = mercer.OneClassSVM(kernel="linear", nu=0.3, tol=1e-8).fit(X).decision_function(X)
    for name in ("ours.model", "theirs.model", "again.model"):
        sides, _, scores = binding.predict(*rows, binding.load_model(name), "-q")
        assert_allclose(np.ravel(scores), expected, atol=1e-2)
        assert_allclose(mercer.load(name).decision_function(X), np.ravel(scores), atol=1e-9)
        mercer_command("liblinear-predict", "train", name, "out")
        is_clear = np.abs(expected) > 0.1
        assert_allclose(np.loadtxt("out")[is_clear], np.array(sides)[is_clear])
    assert "Accuracy" in mercer_command("liblinear-train", "-s", 21, "-v", 2, "train").out


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (mercer.LinearSVC(multi_class="crammer_singer"), "MCSVM_CS"),
        (mercer.LinearSVC("l1"), "L1R_L2LOSS_SVC"),
        (mercer.LogisticRegression("l1"), "L1R_LR"),
    ],
)
def test_exports_name_their_solver(model, kind, mercer_command):
    write_data(2)
    X, y = load_svmlight_file("train")
    mercer.export(model.fit(X, y), "model", "liblinear")
    assert Path("model").read_text().startswith(f"solver_type {kind}\n")
    assert_allclose(mercer.load("model").decision_function(X), model.decision_function(X))
    check_both_predict(mercer_command, "liblinear-predict", "model")


@pytest.mark.parametrize(
    "flags",
    ["-n 0 -p -1", "-s 1 -c 0 -w7 0", "-t 0 -n 2 -p -1", "-s 2 -n 1 -c -1"],
)
def test_svm_train_takes_what_the_original_takes(flags, mercer_command):
    write_data(2)
    original("svm-train", *flags.split(), "train")
    theirs = check_both_predict(mercer_command, "svm-predict", "train.model")
    mercer_command("svm-train", *flags.split(), "train")
    ours = check_both_predict(mercer_command, "svm-predict", "train.model")
    assert np.mean(ours == theirs) > 0.9


def test_whole_numbers_may_have_a_point(mercer_command):
    write_data(2)
    mercer_command("svm-train", "-w7", 3, "-t", 1, "train", "plain")
    mercer_command("svm-train", "-w7.0", 3, "-t", "1.0", "train", "pointed")
    assert Path("plain").read_text() == Path("pointed").read_text()


@pytest.mark.parametrize("program", ["svm", "liblinear"])
def test_the_originals_models_of_one_label_predict_it(program, mercer_command):
    write_data(2)
    X, _ = load_svmlight_file("test")
    dump_svmlight_file(X, np.full(120, 7), "train", zero_based=False)
    original(f"{program}-train", "train")
    assert set(check_both_predict(mercer_command, f"{program}-predict", "train.model")) == {7}
    assert set(mercer.load("train.model").predict(X)) == {7}


@pytest.mark.parametrize("flags", [(), ("-l", 0), ("-l", 0.5, "-u", 3, "-y", -1, 1)])
def test_scaling_prints_the_originals_text(flags, mercer_command):
    write_data(0)
    theirs = original("svm-scale", *flags, "-s", "theirs", "train")
    assert mercer_command("svm-scale", *flags, "-s", "ours", "train").out == theirs
    assert Path("ours").read_text() == Path("theirs").read_text()
    Path("test").write_text("1 2:7 9:1\n2 1:-3\n")
    restored = mercer_command("svm-scale", "-r", "ours", "test")
    assert restored.out == original("svm-scale", "-r", "theirs", "test")
    assert "index 9" in restored.err


def test_the_practical_guide(mercer_command, data_file):
    def hits(train, test, *flags):
        lines = mercer_command("svm-train", *flags, train, "m").out
        accuracy = mercer_command("svm-predict", test, "m", "out").out
        return int(re.search(r"\((\d+)/4000\)", accuracy)[1]), *numbers_in(
            re.search("obj.*", lines)[0]
        )

    train, test = data_file("files/svmguide1"), data_file("files/svmguide1.t")
    assert hits(train, test) == pytest.approx((2677, -1061.53, -0.495), abs=0.005)
    Path("train").write_text(mercer_command("svm-scale", "-s", "range", train).out)
    Path("test").write_text(mercer_command("svm-scale", "-r", "range", test).out)
    # The guide's 3846th row is right only within LIBSVM's tolerance: at the optimum it is wrong.
    assert hits("train", "test", "-e", 1e-6)[:2] == pytest.approx((3845, -507.31), abs=0.005)
    X, y = load_svmlight_file("test")
    assert np.count_nonzero(mercer.load("m").decision_function(X) * (2 * y - 1) > -1e-3) == 3846
    assert hits("train", "test")[0] in (3845, 3846)
    assert hits("train", "test", "-c", 2, "-g", 2)[0] == 3875


@pytest.mark.parametrize(
    ("words", "line", "low", "high"),
    [
        (("svm-train", "-v", 5), "Cross Validation Accuracy = ", 70, 100),
        (("svm-train", "-v", 3, "-s", 3), "Cross Validation Mean squared error = ", 1, 20),
        (("liblinear-train", "-v", 5, "-B", 1, "-R"), "Cross Validation Accuracy = ", 70, 100),
        (("liblinear-train", "-C", "-q"), "CV accuracy = ", 70, 100),
    ],
)
def test_cross_validation_prints_a_score_and_writes_no_model(
    words, line, low, high, mercer_command
):
    write_data(2)
    assert low < numbers_in(mercer_command(*words, "train").out.partition(line)[2])[0] < high
    assert not Path("train.model").exists()


def test_one_class_probabilities_rise_through_a_half_at_the_boundary(mercer_command):
    write_data(2)
    mercer_command("svm-train", "-s", 2, "-b", 1, "train")
    mercer_command("svm-predict", "-b", 1, "test", "train.model", "out")
    sides, inside, outside = np.loadtxt("out", skiprows=1).T
    assert inside[sides > 0].min() >= 0.5 >= inside[sides < 0].max()
    assert_allclose(inside + outside, 1)


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (("svm-train", "-z", 1, "train"), 2, "Unknown option: -z"),
        (("svm-train", "-c", "ten", "train"), 2, "-c needs a number"),
        (("svm-train", "-s", 3, "-c", 0, "train"), 2, "-c must be positive"),
        (("svm-train", "train", "-c", 1), 2, "Options come first"),
        (("svm-train", "train"), 1, "For regression"),
        (("svm-train", "-s", 3, "train", "train"), 1, "would overwrite train"),
        (("svm-predict", "test", "absent", "out"), 1, "absent: No such file"),
        (("svm-predict", "test", "train", "out"), 1, "not a whole, valid model"),
        (("svm-scale", "-r", "test", "train"), 1, "not a range file"),
    ],
)
def test_mistakes_are_named(words, code, cause, mercer_command):
    write_data(0)
    assert cause in mercer_command(*words, code=code).err


@pytest.mark.parametrize("program", ["svm-train", "svm-predict", "liblinear-train"])
def test_the_programs_start_without_scikit_learn(program):
    command = [sys.executable, "-X", "importtime", "-m", "mercer", program, "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numba" in imports
    assert not re.search("sklearn|pandas", imports)


@pytest.mark.parametrize("line", ["liblinear-predict data model out", "svm-scale data"])
def test_programs_without_kernels_or_solvers_run_without_numba(line, tmp_path):
    (tmp_path / "data").write_text("1 1:2\n-1 1:-3\n")
    header = "solver_type L2R_LR\nnr_class 2\nlabel 1 -1\nnr_feature 1\nbias -1\n"
    (tmp_path / "model").write_text(header + "w\n0.5\n")
    command = [sys.executable, "-X", "importtime", "-m", "mercer", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert result.stdout in ("Accuracy = 100% (2/2)\n", "1 1:1 \n-1 1:-1 \n")
    assert not re.search("numba|sklearn|pandas", result.stderr)

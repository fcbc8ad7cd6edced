"""The .mercer format."""

import errno
import inspect
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mercer
from mercer import SVC, SVR, Ridge, Tuned
from mercer.io.model_files import records
from mercer.io.model_files.record import ValueRecord
from tests.conftest import class_data, houses, regression_data
from tests.models import make

pytestmark = pytest.mark.filterwarnings("ignore:Perceptron stopped short")
FIXTURES = sorted((Path(__file__).parents[1] / "models").glob("format*/*.mercer"))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", make.ESTIMATORS)
def test_every_estimator_comes_back_whole(name, container, tmp_path):
    model = make.estimator(name)
    X, y = class_data(60) if is_classifier(model) else regression_data(60)
    mercer.save(model.fit(container(X), y), tmp_path / "m")
    loaded = mercer.load(tmp_path / "m")
    assert vars(loaded).keys() == vars(model).keys()
    assert (loaded.get_params(), loaded.report_) == (model.get_params(), model.report_)
    assert make.answers(loaded, X) == make.answers(model, X)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_released_formats_open_whole(path):
    model, known = mercer.load(path), json.loads(path.with_suffix(".json").read_text())
    fresh, X = make.fitted(path.stem)
    # Only compact() reads those losses, and it refuses the models of earlier releases.
    assert vars(model).keys() >= vars(fresh).keys() - {"_held_out_losses"}
    for method, answer in make.answers(model, X).items():
        compare = assert_array_equal if isinstance(answer[0], str) else assert_allclose
        compare(answer, known[method])


@pytest.mark.parametrize("record", records.RECORDS, ids=lambda record: record.name)
def test_a_record_has_its_own_name_and_all_its_class_holds(record):
    assert [each.name for each in records.RECORDS].count(record.name) == 1
    if isinstance(record, ValueRecord):
        saved = {*record.arguments.values(), *record.left_out}
        assert saved == inspect.signature(record.cls).parameters.keys()


def test_a_file_names_no_private_attribute_and_is_saved_again_unchanged(tmp_path):
    mercer.save(make.fitted("tuned_grade")[0], tmp_path / "m")
    assert b'"_' not in zipfile.Path(tmp_path / "m", "model.json").read_bytes()
    mercer.save(mercer.load(tmp_path / "m"), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "m").read_bytes()


def test_tuned_keeps_its_table_intervals_and_search_but_no_code(tmp_path):
    frame = houses(250)
    X, y = frame.drop(columns="price"), frame["price"]
    model = Tuned(
        SVR(), {"C": np.logspace(0, 1, 2)}, KFold(3), lambda m, X, y: m.score(X, y), clean=False
    ).fit(X, y)
    mercer.save(model, tmp_path / "m")
    loaded = mercer.load(tmp_path / "m")
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert (loaded.cv, loaded.scoring, loaded.score(X, y)) == (None, None, model.score(X, y))
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.cv_results_["param_C"].tolist() == [1, 10]


def test_predictions_are_identical_in_a_new_process(tmp_path):
    X, y = regression_data(80, 7)
    model = SVR(gamma=1 / 7).fit(X, y)
    mercer.save(model, tmp_path / "m")
    np.save(tmp_path / "X", X)
    script = "import mercer, numpy as n; n.save('y', mercer.load('m').predict(n.load('X.npy')))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "y.npy"), model.predict(X))


@pytest.mark.filterwarnings("ignore::mercer.UselessFitWarning")
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("write", [mercer.save, lambda m, path: mercer.export(m, path, "libsvm")])
def test_a_model_without_support_vectors(container, write, tmp_path):
    X = container(np.arange(4.0)[:, None])
    write(SVR().fit(X, [5, 5.02, 5.03, 5.12]), tmp_path / "m")
    assert_allclose(mercer.load(tmp_path / "m").predict(X), 5.06)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (SVR(kernel=rbf_kernel), "callable kernel"),
        (make_pipeline(StandardScaler(), SVR()), "not a Pipeline"),
        (Tuned(make_pipeline(StandardScaler(), Ridge())), "cannot hold a Pipeline"),
    ],
)
def test_code_is_refused(model, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        mercer.save(model.fit(*regression_data(30)), tmp_path / "m")
    assert not os.listdir(tmp_path)


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, change(data))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"format": 3', b'"format": 7', "format 7.*Upgrade"),
        (b'"SVC"', b'"os.system"', "damaged"),
        (b'"class_sizes": {"tuple": [', b'"class_sizes": {"tuple": [9999', "class sizes"),
        (b'"n_features": 5', b'"n_features": 4', "columns"),
        (b'"n_features": 5', b'"n_features": 5, "predict": 0', "fields in SVC"),
        (b'"n_features": 5, ', b"", "invalid n_features"),
        (b'["shrinking", true]', b'["predict", true]', "damaged"),
        (b'"gamma": 0', b'"gamma": "a", "gamma_": 0', "invalid fields in RBF"),
        (b'"length_scale": 1.0', b'"length_scale": -1.0', "'length_scale' parameter"),
        (
            b"'<f8', 'fortran_order': False, 'shape': (",
            b"'<f8','fortran_order':0>1,'shape':(999999",
            "damaged",
        ),
        (b"'<i8'", b"'|O8'", "damaged"),
    ],
)
def test_altered_files_are_refused(old, new, cause, tmp_path):
    mercer.save(SVC().fit(*class_data(60)), path := tmp_path / "m")
    rewritten(path, lambda data: data.replace(old, new))
    with pytest.raises(ValueError, match=cause):
        mercer.load(path)


@pytest.mark.parametrize("form", ["mercer", "libsvm", "liblinear"])
def test_files_that_are_cut_short_are_refused(form, tmp_path):
    model, path = SVR(kernel="linear").fit(*regression_data(8)), tmp_path / f"m.{form}"
    (mercer.save if form == "mercer" else mercer.export)(model, path)
    data = path.read_bytes()
    for content in [pickle.dumps(model), *(data[:size] for size in range(0, len(data), 7))]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"m.{form}"):
            mercer.load(path)


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "m").write_text("earlier")
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OSError, match=r"No space left.*m'"):
        mercer.save(Ridge().fit(*regression_data(20)), tmp_path / "m")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m", "earlier")]


def test_a_kill_leaves_the_earlier_file(tmp_path):
    (tmp_path / "m").write_text("earlier")
    script = (
        "import os; from mercer.io.files import writing\n"
        "with writing('m') as stream: stream.write(b'new'); stream.flush(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode
    assert (tmp_path / "m").read_text() == "earlier"


def test_saving_keeps_a_link_and_a_private_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    mercer.save(Ridge().fit(*regression_data(20)), tmp_path / "link")
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert isinstance(mercer.load(tmp_path / "real"), Ridge)

"""An export says what it changes, and a refusal what to do instead."""

import re

import numpy as np
import pytest

import mercer
from mercer import SVC, Ridge, Tuned
from tests.conftest import class_data, regression_data


def share_in(warning):
    return float(re.search(r"([\d.]+)%", str(warning.message))[1]) / 100


@pytest.mark.parametrize(("probability", "cause"), [(True, "-b 1"), (False, "tied vote")])
def test_the_share_of_labels_that_the_vote_changes(probability, cause, tmp_path):
    X, _ = class_data(100)
    y = np.random.default_rng(0).integers(0, 6, 100)
    model = SVC(probability=probability, break_ties=True).fit(X, y)
    with pytest.warns(UserWarning, match=cause) as found:
        mercer.export(model, path := tmp_path / "m.libsvm")
    rows = model.support_vectors_
    share = np.mean(mercer.load(path).predict(rows) != model.predict(rows))
    assert share_in(found[0]) == pytest.approx(share, abs=1e-4)
    mercer.export(mercer.load(path), tmp_path / "again.libsvm")


def test_the_share_of_predictions_that_lose_their_lower_bound(tmp_path):
    X, _ = regression_data(200)
    model = Tuned(Ridge(), {"alpha": [1]}).fit(X, np.maximum(X[:, 0] - X[:, 0].mean(), 0))
    with pytest.warns(UserWarning, match="nothing under 0") as found:
        mercer.export(model, path := tmp_path / "m.liblinear")
    share = np.mean(mercer.load(path).predict(X) < 0)
    assert share_in(found[0]) == pytest.approx(share, abs=0.02)


def test_the_owner_of_a_file_is_not_told_to_save_it(mercer_command):
    mercer.save(SVC().fit(*class_data(30)), "m.mercer")
    message = mercer_command("export", "m.mercer", "-o", "m.liblinear", code=1).err
    assert "ONNX" in message
    assert ".mercer" not in message

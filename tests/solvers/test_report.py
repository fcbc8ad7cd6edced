"""A report knows whether ill-conditioning stopped its fit."""

from dataclasses import replace

import pytest

import mercer
from mercer.io.model_files import records
from mercer.io.model_files.record import Stored
from mercer.solvers.report import NOTHING_TO_SOLVE, Obstacle, Report
from tests.conftest import regression_data


def _stopped_by(reason):
    return replace(NOTHING_TO_SOLVE, gap=1.0).with_reason(reason)


@pytest.mark.parametrize("n_problems", [1, 3])
@pytest.mark.parametrize("obstacle", Obstacle)
def test_scaled_data_are_not_advised_to_be_scaled(obstacle, n_problems):
    report = Report.combined([_stopped_by(obstacle)] * n_problems)
    assert report.is_ill_conditioned
    assert "Try scaling the data" in report.reason
    scaled = report.for_scaled_data()
    assert "scaling" not in scaled.reason
    assert scaled.reason.count("stronger penalty") == 1
    assert scaled.reason.partition(". Try")[0] == report.reason.partition(". Try")[0]
    assert replace(scaled, reason=report.reason) == report


@pytest.mark.parametrize("report", [NOTHING_TO_SOLVE, _stopped_by("max_iter=1 was reached")])
def test_other_reports_stay_as_they_are(report):
    assert not report.is_ill_conditioned
    assert report.for_scaled_data() == report


def test_another_reason_clears_the_obstacle():
    report = _stopped_by(Obstacle.ROUNDING)
    assert not report.with_reason("max_time=1 was reached").is_ill_conditioned
    assert report.at_tolerance(1.0) == replace(NOTHING_TO_SOLVE, gap=1.0)


def test_a_saved_report_keeps_its_obstacle(tmp_path):
    model = mercer.KernelRidge(tol=1e-30)
    model.fit_quietly(*regression_data(50))
    mercer.save(model, tmp_path / "model.mercer")
    loaded = mercer.load(tmp_path / "model.mercer").report_
    assert loaded == model.report_
    assert loaded.obstacle is Obstacle.ROUNDING


@pytest.mark.parametrize("reason", [*Obstacle, "max_iter=1 was reached", ""])
def test_format_2_gives_the_obstacle_by_its_words(reason):
    report = Report.combined([_stopped_by(reason)] * 2)
    for each in (report, report.for_scaled_data()):
        fields = records.to_stored(each).fields
        del fields["obstacle"]
        assert records.build(records.upgrade(2, Stored("Report", fields))) == each


@pytest.mark.parametrize("obstacle", ["unknown", 3, ["rounding"]])
def test_a_record_with_an_unknown_obstacle_is_refused(obstacle):
    fields = records.to_stored(NOTHING_TO_SOLVE).fields | {"obstacle": obstacle}
    with pytest.raises(ValueError, match="obstacle"):
        records.build(Stored("Report", fields))

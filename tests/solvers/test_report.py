"""A report knows whether ill-conditioning stopped its fit."""

from dataclasses import replace

import pytest

from mercer.solvers.report import NOTHING_TO_SOLVE, Obstacle, Report


def _stopped_by(reason):
    return replace(NOTHING_TO_SOLVE, converged=False, gap=1.0, reason=reason)


@pytest.mark.parametrize("n_problems", [1, 3])
@pytest.mark.parametrize("obstacle", Obstacle)
def test_scaled_data_are_not_advised_to_be_scaled(obstacle, n_problems):
    report = Report.combined([_stopped_by(obstacle.reason)] * n_problems)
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

"""Maximises a likelihood by Newton steps on its average information, within a trust region.

A step costs n^3, so a large problem starts from the maximum for a sample of its rows.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear

from mercer.runtime.arrays import Floats
from mercer.runtime.monitor import Monitor
from mercer.solvers.evidence.likelihood import Point

_SAMPLE_SHARE = 0.4
_MIN_SAMPLE = 100
# A sample's maximum is several units from the whole's, so it need not be found closely.
_SAMPLE_TOL = 0.3
# The trust region is a box, whose half-width is in units of log(parameter).
_FIRST_RADIUS, _MAX_RADIUS, _MIN_RADIUS = 1.0, 2.0, 1e-4
# A parameter with less information than this is inactive: a unit of theta changes almost nothing.
_MIN_INFORMATION = 0.25
# This share of the gradient stands for the curvature of K itself, which the information leaves out.
_DAMPING = 0.5


@dataclass(frozen=True)
class _TrustRegionStep:
    theta: Floats
    gain: float
    """The increase that the quadratic model predicts."""
    radius_share: float
    """The share of the trust region's radius that it uses."""


def _corrected(information: Floats, move: Floats, change: Floats) -> Floats:
    """Return the information after Powell's damped BFGS update for the last move."""
    image = information @ move
    modelled, seen = move @ image, move @ change
    if not modelled > 0:
        return information
    if seen < 0.2 * modelled:
        share = 0.8 * modelled / (modelled - seen)
        change = share * change + (1 - share) * image
    return (
        information - np.outer(image, image) / modelled + np.outer(change, change) / (move @ change)
    )


def _best_in_box(gradient: Floats, curvature: Floats, low: Floats, high: Floats) -> Floats:
    """Maximise gradient.s - s.curvature.s / 2, between bounds on s that include 0."""
    step = np.zeros(len(gradient))
    free = (high > low) & (curvature.diagonal() > 0)
    if free.any():
        scales = np.sqrt(curvature.diagonal()[free])
        values, vectors = np.linalg.eigh(curvature[np.ix_(free, free)] / np.outer(scales, scales))
        roots = np.sqrt(np.maximum(values, 1e-10))
        target = vectors.T @ (gradient[free] / scales) / roots
        step[free] = vectors @ (target / roots) / scales
        if ((step < low) | (step > high)).any():
            bounds = low[free] * scales, high[free] * scales
            step[free] = lsq_linear(roots[:, None] * vectors.T, target, bounds, "bvls").x / scales
    return np.clip(step, low, high)


def _step(point: Point, last_move: Floats, last_change: Floats, radius: float) -> _TrustRegionStep:
    """Return the best step within the trust region.

    An inactive parameter moves in the power of it in which K is linear, and so can come back.
    """
    gradient, information = point.derivatives
    theta, family = point.theta, point.likelihood.family
    sizes = np.sqrt(information.diagonal())
    is_inactive = (sizes < math.sqrt(_MIN_INFORMATION)) & (sizes > 0) & (family.powers != 0)
    powers = np.where(is_inactive, family.powers, 1.0)
    low, high = family.bounds.T - theta
    # Outwards it may go as far as others do; inwards, until it has some information.
    inwards = radius * np.maximum(1.0, math.sqrt(_MIN_INFORMATION) / sizes)
    outwards = -np.expm1(-2 * radius * np.abs(powers)) / np.abs(powers)
    max_down = np.where(is_inactive, np.where(powers > 0, outwards, inwards), radius)
    max_up = np.where(is_inactive, np.where(powers > 0, inwards, outwards), radius)
    low = np.maximum(np.where(is_inactive, np.expm1(powers * low) / powers, low), -max_down)
    high = np.minimum(np.where(is_inactive, np.expm1(powers * high) / powers, high), max_up)
    last_move, last_change = np.where(is_inactive, 0.0, [last_move, last_change])
    damping = np.where(is_inactive, 0.0, _DAMPING * np.abs(gradient))
    curvature = _corrected(information, last_move, last_change) + np.diag(damping)
    step = _best_in_box(gradient, curvature, low, high)
    move = np.where(is_inactive, np.log1p(powers * step) / powers, step)
    return _TrustRegionStep(
        theta=np.clip(theta + move, *family.bounds.T),
        gain=float(gradient @ step - step @ curvature @ step / 2),
        radius_share=float(np.maximum(step / max_up, -step / max_down).max()),
    )


def _ascend(point: Point, tol: float, monitor: Monitor) -> Point:
    radius = _FIRST_RADIUS
    move = change = np.zeros(len(point.theta))
    while not monitor.limit_reached and radius > _MIN_RADIUS:
        step = _step(point, move, change, radius)
        if not step.gain > tol:
            break
        monitor.advance(step.gain)
        trial = point.likelihood.at(step.theta)
        agreement = (trial.value - point.value) / step.gain
        # A full step that misses its prediction by a share e leaves about e^2 of that to gain.
        if (
            step.radius_share < 1
            and agreement > 0.5
            and step.gain * max(0.1, (agreement - 1) ** 2) < tol
        ):
            return trial
        if agreement < 0.25:
            radius *= step.radius_share / 3
        elif agreement > 0.6 and step.radius_share > 0.5:
            radius = min(2 * radius, _MAX_RADIUS)
        if agreement > 0:
            move, gradient = trial.theta - point.theta, point.derivatives[0]
            point.release()
            point = trial
            change = gradient - point.derivatives[0]
        del trial  # Its memory is needed for the next.
    return point


def maximise(start: Point, tol: float, monitor: Monitor) -> Point:
    """Return the point where a step would gain under ``tol``, or rounding hides the gain."""
    likelihood = start.likelihood
    theta = np.clip(start.theta, *likelihood.family.bounds.T)
    if not np.array_equal(theta, start.theta):
        start.release()
        start = likelihood.at(theta)
    n_rows = len(likelihood.noise)
    n_sampled = int(_SAMPLE_SHARE * n_rows)
    if n_sampled >= _MIN_SAMPLE:
        rows = np.sort(np.random.default_rng(0).permutation(n_rows)[:n_sampled])
        found = maximise(likelihood.subset(rows).at(theta), _SAMPLE_TOL, monitor.for_subtask())
        worse, start = sorted([start, likelihood.at(found.theta)], key=lambda point: point.value)
        worse.release()
    return _ascend(start, tol, monitor)

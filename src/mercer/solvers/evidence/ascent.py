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
_SMALLEST_SAMPLE = 100
# A sample's maximum is several units from the whole's, so it need not be found closely.
_SAMPLE_TOL = 0.3
# The trust region is a box, whose half-width is in units of log(parameter).
_FIRST_RADIUS, _LARGEST_RADIUS, _SMALLEST_RADIUS = 1.0, 2.0, 1e-4
# A parameter with less information than this is dormant: a unit of theta changes almost nothing.
_DORMANT = 0.25
# This share of the gradient stands for the curvature of K itself, which the information leaves out.
_DAMPING = 0.5


@dataclass(frozen=True)
class _Step:
    theta: Floats
    gain: float
    """What the quadratic model promises."""
    reach: float
    """The share of the trust region's radius that it uses."""


def _corrected(information: Floats, move: Floats, change: Floats) -> Floats:
    """Make it agree with the gradient's change over the last move: Powell's damped BFGS update."""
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


def _step(point: Point, last_move: Floats, last_change: Floats, radius: float) -> _Step:
    """A dormant parameter moves in the power of it in which K is linear, and so can come back."""
    gradient, information = point.derivatives
    theta, family = point.theta, point.likelihood.family
    sizes = np.sqrt(information.diagonal())
    is_dormant = (sizes < math.sqrt(_DORMANT)) & (sizes > 0) & (family.powers != 0)
    powers = np.where(is_dormant, family.powers, 1.0)
    low, high = family.bounds.T - theta
    # Outwards it may go as far as others do; inwards, until it has some information.
    inwards = radius * np.maximum(1.0, math.sqrt(_DORMANT) / sizes)
    outwards = -np.expm1(-2 * radius * np.abs(powers)) / np.abs(powers)
    reach_down = np.where(is_dormant, np.where(powers > 0, outwards, inwards), radius)
    reach_up = np.where(is_dormant, np.where(powers > 0, inwards, outwards), radius)
    low = np.maximum(np.where(is_dormant, np.expm1(powers * low) / powers, low), -reach_down)
    high = np.minimum(np.where(is_dormant, np.expm1(powers * high) / powers, high), reach_up)
    last_move, last_change = np.where(is_dormant, 0.0, [last_move, last_change])
    damping = np.where(is_dormant, 0.0, _DAMPING * np.abs(gradient))
    curvature = _corrected(information, last_move, last_change) + np.diag(damping)
    step = _best_in_box(gradient, curvature, low, high)
    move = np.where(is_dormant, np.log1p(powers * step) / powers, step)
    return _Step(
        theta=np.clip(theta + move, *family.bounds.T),
        gain=float(gradient @ step - step @ curvature @ step / 2),
        reach=float(np.maximum(step / reach_up, -step / reach_down).max()),
    )


def _climb(point: Point, tol: float, monitor: Monitor) -> Point:
    radius = _FIRST_RADIUS
    move = change = np.zeros(len(point.theta))
    while not monitor.limit_reached and radius > _SMALLEST_RADIUS:
        step = _step(point, move, change, radius)
        if not step.gain > tol:
            break
        monitor.advance(step.gain)
        trial = point.likelihood.at(step.theta)
        agreement = (trial.value - point.value) / step.gain
        # A full step that misses its promise by a share e leaves about e^2 of that to gain.
        if step.reach < 1 and agreement > 0.5 and step.gain * max(0.1, (agreement - 1) ** 2) < tol:
            return trial
        if agreement < 0.25:
            radius *= step.reach / 3
        elif agreement > 0.6 and step.reach > 0.5:
            radius = min(2 * radius, _LARGEST_RADIUS)
        if agreement > 0:
            move, gradient = trial.theta - point.theta, point.derivatives[0]
            point.release()
            point = trial
            change = gradient - point.derivatives[0]
        del trial  # Its memory is needed for the next.
    return point


def maximise(start: Point, tol: float, monitor: Monitor) -> Point:
    """Climb until a step promises less than ``tol``, or rounding hides the gain."""
    likelihood = start.likelihood
    theta = np.clip(start.theta, *likelihood.family.bounds.T)
    if not np.array_equal(theta, start.theta):
        start.release()
        start = likelihood.at(theta)
    n_rows = len(likelihood.noise)
    n_sampled = int(_SAMPLE_SHARE * n_rows)
    if n_sampled >= _SMALLEST_SAMPLE:
        rows = np.sort(np.random.default_rng(0).permutation(n_rows)[:n_sampled])
        found = maximise(likelihood.on(rows).at(theta), _SAMPLE_TOL, monitor.for_subtask())
        worse, start = sorted([start, likelihood.at(found.theta)], key=lambda point: point.value)
        worse.release()
    return _climb(start, tol, monitor)

"""From held-out scores to probabilities: a sigmoid for each problem (Platt), shrunk towards one that all share.

The shared sigmoid keeps the margin's boundary, and has a single slope, which even small classes can fix together.
A problem leaves it for its own only as far as its rows give evidence. If its own sigmoid has a log-likelihood that is
greater by D, it goes the share 1 - EVIDENCE / D of the way there, as in the estimator of James and Stein.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from widemargin.model.decision import Decision
from widemargin.model.multiclass import REST
from widemargin.runtime.compiler import Array, compiled, inlined
from widemargin.runtime.robust import is_wild

EVIDENCE = 2.5  # By chance alone, two free parameters gain 1 on average, and this much in one case of twelve.
BENEFIT_OF_DOUBT = 1.0  # the log-odds, before any row is seen, that the scores say something
BLIND_SLOPE = 2.0  # With no row to hold out, a row on the margin gets a probability of 0.88.
LEAST_SLOPE = 1e-6  # Scores that say nothing, or seem inverted, get this slope, which still keeps their order.
RIDGE = 1e-9  # This penalty on the squared slope keeps it from magnifying scores that differ only by rounding.
STRONG_EVIDENCE = 5.0  # That penalty is lifted from scores that barely differ if the log-likelihood gains this much.


class HeldOut(NamedTuple):
    """The rows of one problem. Their weights count copies, and leave out the class weights, which are costs."""

    scores: Array  # NaN for a row that was not held out
    signs: Array
    weights: Array


def by_problem(decision: Decision, scores: Array, labels: Array, weights: Array) -> list[HeldOut]:
    """Scores of every problem on every row, split into those that belong to each problem that was trained."""
    found, weights = [], weights * decision.present[labels]
    for problem in np.flatnonzero(decision.trained):
        positive, negative = (side[problem] for side in decision.scheme.sides)
        rows = np.flatnonzero((labels == positive) | (labels == negative) | (negative == REST))
        found.append(HeldOut(scores[problem, rows], np.where(labels[rows] == positive, 1.0, -1.0), weights[rows]))
    return found


def calibrated(decision: Decision, held_out: Sequence[HeldOut]) -> Decision:
    """The decision with sigmoids, from the held-out rows of each problem that was trained."""
    scores, signs, weights = map(np.concatenate, zip(*held_out, strict=True))
    problems = np.repeat(np.arange(len(held_out)), [rows.scores.size for rows in held_out])
    ones, zeros = (np.bincount(problems, weights * (signs == sign), len(held_out)) for sign in (1, -1))
    fitted = np.column_stack([np.full(ones.size, BLIND_SLOPE), _boundary_offsets(decision, ones)])
    if (used := np.flatnonzero(~np.isnan(scores) & (weights > 0))).size:
        scores, weights, problems = scores[used], weights[used], problems[used]
        limit = np.abs(scores)[~is_wild(np.abs(scores))].max()
        rows = HeldOut(np.clip(scores, -limit, limit), signs[used], weights / min(1.0, weights.mean()))
        prior_odds = np.log(np.where(ones > 0, ones, weights.min() / 2) / np.where(zeros > 0, zeros, weights.min() / 2))
        fitted = _shared(rows, problems, fitted[:, 1], prior_odds, decision.scheme.sides[1][0] == REST)
        ends = np.searchsorted(problems, np.arange(ones.size + 1))
        for problem in np.flatnonzero(np.diff(ends)):
            own_rows = HeldOut(*(part[ends[problem] : ends[problem + 1]] for part in rows))
            fitted[problem] = _shrunk(own_rows, *fitted[problem])
    sigmoids = np.tile([1.0, 0.0], (decision.trained.size, 1))
    sigmoids[decision.trained] = fitted
    return replace(decision, sigmoids=sigmoids, costs=decision.class_weights)


def _shared(rows: HeldOut, problems: Array, boundaries: Array, prior_odds: Array, may_shift: bool) -> Array:
    """Each problem's slope and offset under the shared sigmoid, which gives way to the class shares if they fit better.

    One shift of every class's score against the rest leaves their order, so for one-vs-rest it is fitted too.
    """
    slope, shift = _fit(rows, boundaries[problems], may_shift)
    gain = _log_loss(rows, 0.0, prior_odds[problems]) - _log_loss(rows, slope, boundaries[problems] + shift)
    belief = expit(gain + BENEFIT_OF_DOUBT)
    offsets = prior_odds + belief * (boundaries + shift - prior_odds)
    return np.column_stack([np.full(offsets.size, max(belief * slope, LEAST_SLOPE)), offsets])


def _boundary_offsets(decision: Decision, totals: Array) -> Array:
    """The log-odds on each margin's boundary, where cost times probability is the same for both sides.

    Against the rest, the cost is the mean over their rows. `totals` is the weight of each problem's positive class.
    """
    positive, negative = (decision.class_weights[side[decision.trained]] for side in decision.scheme.sides)
    if decision.scheme.sides[1][0] == REST:
        totals = totals + 1e-9 * (totals.sum() or 1)
        negative = (totals @ positive - totals * positive) / (totals.sum() - totals)
    return np.asarray(np.log(negative / positive))


def _shrunk(rows: HeldOut, slope: float, offset: float) -> tuple[float, float]:
    """One problem's sigmoid, given the shared one."""
    own_slope, own_offset = _fit(rows, np.zeros(rows.scores.size), True)
    shared, own = (_log_loss(rows, *sigmoid) for sigmoid in ((slope, offset), (own_slope, own_offset)))
    share = 1 - EVIDENCE / max(shared - own, EVIDENCE)
    return slope + share * (own_slope - slope), offset + share * (own_offset - offset)


def _log_loss(rows: HeldOut, slope: float, offset: float | Array) -> float:
    return float((rows.weights * np.logaddexp(0, -rows.signs * (slope * rows.scores + offset))).sum())


def _fit(rows: HeldOut, offsets: Array, has_offset: bool) -> tuple[float, float]:
    """Logistic regression on one feature, beside known offsets. As Platt does, add an imagined row to each class."""
    is_positive = rows.signs > 0
    ones, zeros = float(rows.weights[is_positive].sum()), float(rows.weights[~is_positive].sum())
    known = (offsets, np.where(is_positive, (ones + 1) / (ones + 2), 1 / (zeros + 2)), rows.weights)
    slope, offset = _newton((rows.scores, *known), 0.0, True, has_offset)
    centre = float(rows.scores.mean()) * has_offset
    if 1e-100 < (size := np.abs(rows.scores - centre).max()) < 0.1:  # A very small C gives scores that barely differ.
        steep, shift = _newton(((rows.scores - centre) / size, *known), 0.0, True, has_offset)
        steep, shift = steep / size, shift - steep / size * centre
        if _log_loss(rows, slope, offsets + offset) - _log_loss(rows, steep, offsets + shift) > STRONG_EVIDENCE:
            slope, offset = steep, shift
    return (slope, offset) if slope > LEAST_SLOPE else _newton((rows.scores, *known), LEAST_SLOPE, False, has_offset)


@inlined
def _loss_and_derivatives(data: tuple[Array, ...], slope: float, offset: float) -> tuple[float, ...]:
    scores, offsets, wanted, weights = data
    loss = by_slope = by_offset = slope_slope = slope_offset = offset_offset = total = 0.0
    for row in range(scores.size):
        score, weight = scores[row], weights[row]
        odds = slope * score + offset + offsets[row]
        small = math.exp(-abs(odds))
        residual = weight * ((1.0 if odds > 0 else small) / (1 + small) - wanted[row])
        curvature = weight * (small / (1 + small) ** 2 + 1e-12)
        loss += weight * (max(odds, 0.0) + math.log1p(small) - wanted[row] * odds)
        by_slope, by_offset, total = by_slope + residual * score, by_offset + residual, total + weight
        slope_slope, slope_offset = slope_slope + curvature * score * score, slope_offset + curvature * score
        offset_offset += curvature
    ridge = total * RIDGE
    loss, by_slope, slope_slope = loss + ridge * slope**2 / 2, by_slope + ridge * slope, slope_slope + ridge
    return loss, by_slope, by_offset, slope_slope, slope_offset, offset_offset


@compiled
def _newton(data: tuple[Array, ...], slope: float, has_slope: bool, has_offset: bool) -> tuple[float, float]:
    """Newton's method on the parameters that are free, halving any step that does not lower the loss."""
    offset = slope_step = offset_step = 0.0
    best = math.inf
    for _ in range(200):
        loss, by_slope, by_offset, a, b, c = _loss_and_derivatives(data, slope + slope_step, offset + offset_step)
        if not loss <= best:
            slope_step, offset_step = slope_step / 2, offset_step / 2
            continue
        best, slope, offset, b = loss, slope + slope_step, offset + offset_step, b * has_slope * has_offset
        slope_step = has_slope * (b * by_offset - c * by_slope) / (a * c - b * b)
        offset_step = has_offset * (b * by_slope - a * by_offset) / (a * c - b * b)
        if not -(slope_step * by_slope + offset_step * by_offset) > 1e-10 * loss:
            return slope + slope_step, offset + offset_step
    return slope, offset

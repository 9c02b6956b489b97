"""How a classifier turns the scores of its binary problems into labels, class scores and probabilities."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit, softmax

from widemargin.model.checks import check_numbers, demand
from widemargin.model.multiclass import MOST_CLASSES, REST, Scheme
from widemargin.runtime.compiler import Array

LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True, eq=False)
class Decision:
    """Scores have shape (problems, rows), and a label is an index into `classes`."""

    classes: Array
    strategy: str  # "ovo" or "ovr"
    class_weights: Array
    present: Array  # whether each class had any weight in training
    break_ties: bool = True
    sigmoids: Array | None = None  # each problem's slope and offset, from its scores to log-odds
    costs: Array | None = None  # The label has the greatest cost times probability. None means equal costs.
    listed: Array | None = None  # the classes in the order of a LIBSVM file, which then decides ties

    @cached_property
    def scheme(self) -> Scheme:
        return Scheme(self.classes.size, self.strategy)

    @cached_property
    def trained(self) -> Array:
        """Whether each problem had rows on both sides."""
        positive, negative = self.scheme.sides
        return np.asarray(self.present[positive] & ((negative == REST) | self.present[negative]))

    @cached_property
    def tie_order(self) -> Array:
        """The classes in the order in which they win tied votes, unless the scores break the tie."""
        return np.arange(self.classes.size) if self.listed is None else self.listed

    @cached_property
    def wins_draws(self) -> Array:
        """For each pair, whether a score of exactly 0 is a vote for its positive class.

        LIBSVM gives it to the class listed later. Breaking ties gives it to the earlier, as an argmax would.
        """
        positive, negative = (np.argsort(self.tie_order)[side] for side in self.scheme.sides)
        as_libsvm = self.listed is not None or not (self.break_ties or self.sigmoids is not None)
        return np.asarray(positive > negative if as_libsvm else positive < negative)

    @property
    def log_costs(self) -> Array:
        return np.zeros(self.classes.size) if self.costs is None else np.log(np.maximum(self.costs, 1e-300))

    @property
    def needs_float64(self) -> bool:
        """Whether `decide` cannot say how near another label is, as with the probabilities of many classes."""
        return self.sigmoids is not None and self.classes.size > 2

    def labels(self, scores: Array) -> Array:
        if self.classes.size > 2 and (self.sigmoids is not None or not self.scheme.paired):
            return np.asarray(self.class_scores(scores).argmax(axis=1))
        return self.decide(scores)[0]

    def decide(self, scores: Array) -> tuple[Array, Array]:
        """Each row's label, and by how much every score may change without changing it."""
        if self.classes.size == 2:
            lead = self.class_scores(scores)
            labels = (lead >= 0 if self.wins_draws[0] else lead > 0).astype(np.intp)
            return labels, np.abs(lead if self.sigmoids is None else lead / self.sigmoids[0, 0])
        if not self.scheme.paired:
            runner_up, top = np.partition(scores, -2, axis=0)[-2:]
            return scores.argmax(axis=0), (top - runner_up) / 2
        votes, ranked, weakest = self.scheme.tally(scores, self.wins_draws)
        labels = ranked.argmax(axis=0) if self.break_ties else self.tie_order[votes[self.tie_order].argmax(axis=0)]
        return labels, weakest.max(axis=0)  # A class that beats every other wins, whatever the other pairs say.

    def class_scores(self, scores: Array) -> Array:
        """A score for each class, rows by classes. With two classes it is the lead of the second, flat."""
        if self.sigmoids is None:
            if self.scheme.paired:
                return self.scheme.tally(scores, np.ones(len(scores), np.bool_))[1].T
            return np.asarray(scores[0] if self.classes.size == 2 else scores.T)
        if self.classes.size == 2:
            return np.asarray(self._log_odds(scores)[0] + np.diff(self.log_costs))
        return np.asarray(np.log(np.maximum(self.probabilities(scores), 1e-300)) + self.log_costs)

    def probabilities(self, scores: Array) -> Array:
        """Rows by classes. A class that had no weight gets none."""
        log_odds, present = self._log_odds(scores), self.present
        if self.classes.size == 2:
            odds = np.sign(log_odds[0]) * np.maximum(abs(log_odds[0]), 1e-15)  # Any less would round to a tie.
            return np.asarray(expit(np.stack([-odds, odds], axis=1)))
        probabilities = np.zeros((log_odds.shape[1], self.classes.size))
        if self.scheme.paired:
            probabilities[:, present] = couple(expit(log_odds[self.trained]), int(present.sum()))
        else:
            probabilities[:, present] = softmax(log_expit(log_odds[present]), axis=0).T
        return probabilities

    def platt_parameters(self) -> tuple[Array, Array]:
        """The sigmoids as LIBSVM's A and B, or empty arrays. With two classes, its positive one is our negative."""
        if self.sigmoids is None:
            return np.empty(0), np.empty(0)
        return -self.sigmoids[:, 0], self.sigmoids[:, 1] * (1 if self.classes.size == 2 else -1)

    def _log_odds(self, scores: Array) -> Array:
        return scores if self.sigmoids is None else scores * self.sigmoids[:, :1] + self.sigmoids[:, 1:]

    def check(self, problems: int) -> None:
        """Raise unless the parts fit together, and fit a model with so many problems."""
        count = len(self.classes)
        demand(self.classes.shape == (count,) and 2 <= count <= MOST_CLASSES[self.strategy], "classes")
        demand(problems == (math.comb(count, 2) if self.scheme.paired or count == 2 else count), "intercepts")
        demand(self.present.shape == (count,) and self.present.dtype == np.bool_ and self.present.sum() > 1, "present")
        demand(type(self.break_ties) is bool, "break_ties")
        if self.sigmoids is not None:
            check_numbers(self.sigmoids, (problems, 2), "sigmoids")
        if self.costs is not None:
            check_numbers(self.costs, (count,), "costs")
        if self.listed is not None:
            demand(self.listed.dtype.kind == "i" and np.array_equal(np.sort(self.listed), range(count)), "listed")


def couple(wins: Array, classes: int) -> Array:
    """Class probabilities p (rows by classes) from r = P(i beats j) (pairs by rows), after Wu, Lin and Weng.

    They minimise Σ (rⱼᵢ pᵢ - rᵢⱼ pⱼ)² = pᵀQp with Σ p = 1, so p is proportional to (Q + 11ᵀ)⁻¹ 1.
    """
    first, second = np.triu_indices(classes, 1)
    beats = np.zeros((wins.shape[1], classes, classes))
    beats[:, first, second] = np.clip(wins.T, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    beats[:, second, first] = 1 - beats[:, first, second]
    matrix = 1 - beats * beats.transpose(0, 2, 1)
    matrix[:, np.arange(classes), np.arange(classes)] += (beats**2).sum(axis=1)
    probabilities = np.maximum(np.linalg.solve(matrix, np.ones(classes)), 1e-16)
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

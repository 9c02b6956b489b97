"""Many classes from binary problems: which problems there are, and how their scores pick a class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.special import expit, log_expit, softmax

from widemargin.runtime.compiler import Array, compiled

LEAST_PROBABILITY = 1e-7
REST = -1
NEVER = -1e30  # the score, against the rest, of a class that had no weight
MOST_CLASSES = {"ovo": 2_000, "ovr": 20_000}


@compiled
def _tally(scores: Array, draws_to: float, votes: Array, sums: Array, weakest: Array) -> None:
    """For each class and row: its wins, the sum of its scores, and the least of them."""
    pair = 0
    for first in range(len(votes)):
        for second in range(first + 1, len(votes)):
            for own, sign in ((first, 1.0), (second, -1.0)):
                for row in range(scores.shape[1]):
                    score = sign * scores[pair, row]
                    votes[own, row] += (score > 0) | ((score == 0) & (sign == draws_to))
                    sums[own, row] += score
                    weakest[own, row] = weakest[own, row] if weakest[own, row] < score else score
            pair += 1


def couple(wins: Array, classes: int) -> Array:
    """Class probabilities p (rows by classes) from r = P(i beats j) (pairs by rows).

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


@dataclass(frozen=True)
class Scheme:
    """The binary problems for so many classes. Scores have shape (problems, rows)."""

    classes: int
    strategy: str

    @property
    def paired(self) -> bool:
        return self.strategy == "ovo" and self.classes > 2

    @cached_property
    def sides(self) -> tuple[Array, Array]:
        """Each problem's positive class, and its negative class or REST. The order and signs are scikit-learn's."""
        if self.classes == 2:
            return np.array([1]), np.array([0])
        if self.paired:
            first, second = np.triu_indices(self.classes, 1)
            return first, second
        return np.arange(self.classes), np.full(self.classes, REST)

    def signs(self, labels: Array) -> Array:
        """Rows by problems: +1 or -1 for the row's side, and 0 where it takes no part."""
        positive, negative = self.sides
        own = labels[:, None]
        return np.where(own == positive, 1.0, np.where((own == negative) | (negative == REST), -1.0, 0.0))

    def table_rows(self, problems: Array, labels: Array) -> Array:
        """Where `dual_coef_` keeps a vector's coefficient in a problem: with pairs, at its opponent's rank."""
        if not self.paired:
            return problems
        first, second = (side[problems] for side in self.sides)
        return np.where(labels == first, second - 1, first)

    def weights(self, table: Array, labels: Array) -> scipy.sparse.csr_array:
        """`dual_coef_` as a matrix of vectors by problems."""
        entries = scipy.sparse.coo_array(table)
        problems, vectors = entries.row.astype(np.int64), entries.col
        if self.paired:
            own, other = labels[vectors], problems + (problems >= labels[vectors])
            first, second = np.minimum(own, other), np.maximum(own, other)
            problems = first * (2 * self.classes - first - 1) // 2 + second - first - 1
        return scipy.sparse.csr_array((entries.data, (vectors, problems)), (labels.size, self.sides[0].size))

    def _tally(self, scores: Array, draws_to_first: bool = True) -> tuple[Array, Array, Array]:
        votes, sums, weakest = np.zeros((3, self.classes, scores.shape[1]))
        weakest[:] = np.inf
        _tally(scores, 1.0 if draws_to_first else -1.0, votes, sums, weakest)
        return votes, votes + sums / (3 * (np.abs(sums) + 1)), weakest  # under a third: it orders ties, and no more

    def class_scores(self, scores: Array) -> Array:
        """One score for each class, rows by classes; with two classes, just that of the second."""
        return np.asarray(scores[0] if self.classes == 2 else (self._tally(scores)[1] if self.paired else scores).T)

    def decide(self, scores: Array, break_ties: bool) -> tuple[Array, Array]:
        """Each row's class, and by how much every score may change without changing it.

        Without `break_ties` the rule is LIBSVM's: a zero goes to the later class, and tied votes to the earlier.
        """
        if self.classes == 2:
            return (scores[0] > 0 if break_ties else scores[0] >= 0).astype(np.intp), np.abs(scores[0])
        if not self.paired:
            runner_up, top = np.partition(scores, -2, axis=0)[-2:]
            return scores.argmax(axis=0), (top - runner_up) / 2
        votes, ranked, weakest = self._tally(
            scores, break_ties
        )  # a class that beats every other wins, whatever the rest do
        return (ranked if break_ties else votes).argmax(axis=0), weakest.max(axis=0)

    def probabilities(self, log_odds: Array, present: Array) -> Array:
        """Rows by classes, from each problem's calibrated log-odds. A class that had no weight gets none."""
        if self.classes == 2:
            odds = np.sign(log_odds[0]) * np.maximum(abs(log_odds[0]), 1e-15)  # any less rounds to a tie
            return np.asarray(expit(np.stack([-odds, odds], axis=1)))
        probabilities = np.zeros((log_odds.shape[1], self.classes))
        if self.paired:
            played = present[self.sides[0]] & present[self.sides[1]]
            probabilities[:, present] = couple(expit(log_odds[played]), int(present.sum()))
        else:
            probabilities[:, present] = softmax(log_expit(log_odds[present]), axis=0).T
        return probabilities

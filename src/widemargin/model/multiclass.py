"""Many classes from binary problems: which problems there are, and how their scores vote."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from widemargin.kernels.packing import Matrix
from widemargin.runtime.compiler import Array, compiled

REST = -1  # stands for all the other classes
NEVER = -1e30  # the score, against the rest, of a class that had no weight
MOST_CLASSES = {"ovo": 2_000, "ovr": 20_000}


@compiled
def _tally(scores: Array, wins_draws: Array, votes: Array, sums: Array, weakest: Array) -> None:
    """For each class and row: its wins, the sum of its scores, and the least of them."""
    pair = 0
    for first in range(len(votes)):
        for second in range(first + 1, len(votes)):
            for own, sign in ((first, 1.0), (second, -1.0)):
                takes_draw = wins_draws[pair] == (sign > 0)
                for row in range(scores.shape[1]):
                    score = sign * scores[pair, row]
                    votes[own, row] += (score > 0) | ((score == 0) & takes_draw)
                    sums[own, row] += score
                    weakest[own, row] = weakest[own, row] if weakest[own, row] < score else score
            pair += 1


def pair_number(first: Array, second: Array, classes: int) -> Array:
    """The place of each pair of classes, in either order, among all the pairs."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    return np.asarray(low * (2 * classes - low - 1) // 2 + high - low - 1)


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
        """Where `dual_coef_` keeps a vector's coefficient in a problem. For a pair, that is the opponent's rank."""
        if not self.paired:
            return problems
        first, second = (side[problems] for side in self.sides)
        return np.where(labels == first, second - 1, first)

    def weights(self, table: Matrix, labels: Array) -> Matrix:
        """`dual_coef_` as a CSR matrix of vectors by problems."""
        entries = scipy.sparse.coo_array(table)
        problems, vectors = entries.row.astype(np.int64), entries.col
        if self.paired:
            own = labels[vectors]
            problems = pair_number(own, problems + (problems >= own), self.classes)
        return scipy.sparse.csr_array((entries.data, (vectors, problems)), (labels.size, self.sides[0].size))

    def tally(self, scores: Array, wins_draws: Array) -> tuple[Array, Array, Array]:
        """Classes by rows: the votes, the votes with ties ordered by the sum of the scores, and the least score.

        `wins_draws` says for each pair whether a score of exactly 0 is a vote for its positive class.
        """
        votes, sums, weakest = np.zeros((3, self.classes, scores.shape[1]))
        weakest[:] = np.inf
        _tally(scores, wins_draws, votes, sums, weakest)
        return votes, votes + sums / (3 * (np.abs(sums) + 1)), weakest  # The addition is too small to overturn a vote.

"""What a comparison found, and its wording."""

import textwrap
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from widemargin.report.contenders import RBF, SVMS
from widemargin.report.significance import LEVEL, Estimate, paired_p_values
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import printable
from widemargin.selection.path import RegularizationPath


@dataclass(frozen=True)
class Trial:
    """One model on one fold. The curves are true positive rates at `metrics.RATES`."""

    auc: float
    accuracy: float
    balanced_accuracy: float
    training_auc: float
    curve: Array
    training_curve: Array
    confusion: Array
    parameters: dict[str, float]
    search: dict[str, Array] | None


@dataclass(repr=False)
class Results:
    """The scores of a comparison, and the table and the verdict that are made from them.

    Attributes
    ----------
    classes : list
    rows, folds : int
        How many rows were used, and into how many folds each repeat split them.
    trials : dict
        For each model's name, its `Trial` on each fold of each repeat.
    notes : list of str
        What was sampled, set aside or too small.
    importances : dict
        For each column, how far the best SVM's held-out score fell when it was shuffled, fold by fold.
    path
        The best SVM's `regularization_path`, on all the rows used.
    """

    KEY = (
        "All scores but Train AUC are held out. ± is an approximate 95% interval that allows for overlapping "
        "folds, and p also allows for comparing every pair of models."
    )

    classes: list[object]
    rows: int
    folds: int
    trials: dict[str, list[Trial]]
    notes: list[str]
    importances: dict[str, Array] = field(default_factory=dict)
    path: RegularizationPath = field(init=False)

    @property
    def measure(self) -> str:
        """What the models were tuned for and are tested on."""
        return "AUC" if len(self.classes) == 2 else "accuracy"

    @property
    def repeats(self) -> int:
        return len(self.trials[RBF]) // self.folds

    def scores(self, name: str, what: str | None = None) -> Array:
        """Fold by fold, a model's "auc", "accuracy", "balanced_accuracy" or "training_auc"; by default its measure."""
        return np.array([getattr(trial, what or self.measure.lower()) for trial in self.trials[name]])

    def estimate(self, name: str, what: str | None = None) -> Estimate:
        """The `mean` of those scores, and the `uncertainty` either side of it at 95% confidence."""
        return Estimate.of(self.scores(name, what), self.folds, self.rows)

    def confusion(self, name: str) -> Array:
        """Held-out counts of true class by predicted class, from the first repeat, so that each row counts once."""
        return np.asarray(np.sum([trial.confusion for trial in self.trials[name][: self.folds]], axis=0))

    def parameters(self, name: str) -> dict[str, float]:
        """The parameters that most folds chose."""
        return dict(Counter(tuple(trial.parameters.items()) for trial in self.trials[name]).most_common(1)[0][0])

    @cached_property
    def ranking(self) -> list[str]:
        """The models' names, best first."""
        return sorted(self.trials, key=lambda name: -round(self.scores(name).mean(), 12))

    @property
    def best_svm(self) -> str:
        return next(name for name in self.ranking if name in SVMS)

    @cached_property
    def p_values(self) -> dict[str, float]:
        """For each model but the first, the chance of so large a gap to the first if they were equally good."""
        pairs = paired_p_values({name: self.scores(name) for name in self.trials}, self.folds, self.rows)
        return {name: pairs[frozenset((self.ranking[0], name))] for name in self.ranking[1:]}

    @property
    def search(self) -> dict[str, Array]:
        """The RBF grid's inner scores, averaged over the outer folds, for `plot.heat_map`."""
        searches = [trial.search for trial in self.trials[RBF] if trial.search]
        means = np.mean([search["mean_test_score"] for search in searches], axis=0)
        return {"params": searches[0]["params"], "mean_test_score": means}

    @property
    def design(self) -> str:
        times = f", repeated {self.repeats} times" * (self.repeats > 1)
        return (
            f"{self.rows:,} rows of {len(self.classes)} classes; nested cross-validation in {self.folds} folds{times}."
        )

    @property
    def verdict(self) -> str:
        """In words, whether the differences are within noise."""
        opening = f"{self.ranking[0]} has the highest held-out {self.measure}"
        worse = [name for name, p in self.p_values.items() if p < LEVEL]
        close = [name for name in self.p_values if name not in worse]
        if not worse:
            return f"{opening}, but its lead is within noise: these rows do not show that any other model is worse."
        if not close:
            return f"{opening}, and its lead over every other model is more than noise."
        return f"{opening}. Its lead is more than noise over {_listed(worse)}, and within noise over {_listed(close)}."

    def table(self) -> list[list[str]]:
        """A row of headings, then a row for each model, best first."""
        lines = [["Model", "AUC", "Accuracy", "Balanced acc.", "Train AUC", f"Gap in {self.measure}", "p"]]
        for name in self.ranking:
            cells = [str(self.estimate(name, what)) for what in ("auc", "accuracy", "balanced_accuracy")]
            cells.append(f"{self.scores(name, 'training_auc').mean():.3f}")
            if (p := self.p_values.get(name)) is None:
                cells += ["best", ""]
            else:
                gap = Estimate.of(self.scores(self.ranking[0]) - self.scores(name), self.folds, self.rows)
                cells += [str(gap), "<0.001" if p < 0.001 else f"{p:.3f}"]
            lines.append([name, *cells])
        return lines

    def __repr__(self) -> str:
        table = self.table()
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in table]
        paragraphs = [self.verdict, self.KEY, *self.notes]
        return "\n".join([self.design, "", *lines, "", *(textwrap.fill(printable(text), 100) for text in paragraphs)])


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

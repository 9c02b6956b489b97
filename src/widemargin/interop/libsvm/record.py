"""What a LIBSVM model file says, in the file's own order and signs: a header, then a line for each support vector."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from widemargin.interop.libsvm.text import exact_rows, finite_numbers, shortest, split_lines, text_blocks
from widemargin.interop.libsvm.vectors import read_vectors
from widemargin.kernels.packing import Matrix
from widemargin.model.multiclass import pair_number
from widemargin.runtime.compiler import Array
from widemargin.runtime.text import quoted
from widemargin.storage.atomic import StrPath
from widemargin.storage.streams import open_output, refusal

# Both are in the order of svm-train's -s and -t.
SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNEL_TYPES = {
    "linear": (),
    "polynomial": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
CLASSIFIERS, REGRESSORS = SVM_TYPES[:2], SVM_TYPES[3:]
DENSITY_MARKS = 10
_LISTS = ("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv")
_KEYS = ("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", *_LISTS)


@dataclass(frozen=True)
class Record:
    """The names are the file's. A pair's score, Σ coefficient x kernel - rho, is positive for its first label."""

    svm_type: str
    kernel_type: str
    parameters: dict[str, Any]  # those that the kernel has
    coefficients: Array  # a row for each vector, and a column for each class but its own
    vectors: Matrix  # CSR, with the file's indices as columns. A precomputed kernel has serial numbers in column 0.
    rho: Array
    label: Array = field(default_factory=lambda: np.empty(0))
    probA: Array | None = None  # for regression, the scale of the Laplace distribution of its errors
    probB: Array | None = None
    prob_density_marks: Array | None = None
    nr_sv: Array = field(default_factory=lambda: np.empty(0))

    @property
    def has_probabilities(self) -> bool:
        return self.probA is not None or self.prob_density_marks is not None

    @property
    def serials(self) -> Array:
        """With a precomputed kernel, each vector's row in the training data, from 1."""
        return np.asarray(self.vectors[:, [0]].toarray()[:, 0])

    def reordered(self, order: Array) -> Self:
        """The same classifier, whose class i is this one's class `order[i]`.

        LIBSVM lists the classes as they first appear in the data, and estimators keep them sorted.
        """
        if (np.diff(order) > 0).all():
            return self
        starts, places, blocks = np.cumsum(self.nr_sv) - self.nr_sv, [], []
        for new, old in enumerate(order):
            opponents = np.delete(order, new)
            signs = np.where((opponents > old) == (np.arange(opponents.size) >= new), 1.0, -1.0)
            places.append(starts[old] + np.arange(self.nr_sv[old]))
            blocks.append(self.coefficients[places[-1]][:, opponents - (opponents > old)] * signs)
        record = replace(self, coefficients=np.concatenate(blocks), vectors=self.vectors[np.concatenate(places)])
        pairs, signs = reordered_pairs(order)
        if self.probA is not None and self.probB is not None:
            record = replace(record, probA=self.probA[pairs], probB=signs * self.probB[pairs])
        return replace(record, label=self.label[order], nr_sv=self.nr_sv[order], rho=signs * self.rho[pairs])


def reordered_pairs(order: Array) -> tuple[Array, Array]:
    """When new class i is old class `order[i]`: each new pair's old place, and -1 where its sides are swapped."""
    first, second = (order[side] for side in np.triu_indices(order.size, 1))
    return pair_number(first, second, order.size), np.where(first < second, 1.0, -1.0)


def write_record(record: Record, path: StrPath) -> None:
    """Write the file atomically."""
    header = [f"svm_type {record.svm_type}", f"kernel_type {record.kernel_type}"]
    header += [f"{name} {shortest(record.parameters[name])}" for name in KERNEL_TYPES[record.kernel_type]]
    header += [f"nr_class {record.label.size or 2}", f"total_sv {len(record.coefficients)}"]
    for name in _LISTS:
        if (values := getattr(record, name)) is not None and (values.size or name not in ("label", "nr_sv")):
            header.append(" ".join([name, *map(shortest, values.tolist())]))
    with open_output(path) as stream:
        stream.write("\n".join([*header, "SV\n"]).encode())
        stream.writelines(exact_rows(record.coefficients, record.vectors))


def read_record(path: StrPath) -> Record:
    """Read the file, or raise a `FileFormatError` that names the line at fault."""
    with closing(text_blocks(path)) as blocks:
        header = _Header(path, blocks)
        svm_type, kernel_type = header.choice("svm_type", SVM_TYPES), header.choice("kernel_type", KERNEL_TYPES)
        parameters = {name: header.numbers(name, 1, name == "degree").item() for name in KERNEL_TYPES[kernel_type]}
        if parameters.get("gamma", 0) < 0:
            raise header.refuse("gamma", "gamma is negative")
        classes, total = (header.numbers(name, 1, whole=True).item() for name in ("nr_class", "total_sv"))
        if classes < 1 or (classes != 2 and svm_type not in CLASSIFIERS) or (classes == 1 and total):
            raise header.refuse("nr_class", f"a {svm_type} model with {total} vectors cannot have nr_class {classes}")
        lists = _lists(header, svm_type, classes, total)
        coefficients, vectors, numbers = read_vectors(path, chain([header.rest], blocks), classes - 1, total)
    record = Record(svm_type, kernel_type, parameters, coefficients, vectors, **lists)
    if kernel_type == "precomputed" and not (valid := _are_counts(record.serials) & (record.serials > 0)).all():
        cause = "with a precomputed kernel, a vector is 0:N, where N numbers a training row from 1"
        raise refusal(path, cause, f"line {numbers[valid.argmin()]}")
    return record


def _are_counts(values: Array) -> Array:
    return np.asarray((values >= 0) & (values < 2**31 - 1) & (values == np.rint(values)))


class _Header:
    """The lines up to `SV`, by their first word."""

    def __init__(self, path: StrPath, blocks: Iterator[tuple[int, str]]) -> None:
        self.path, self.end = path, 1
        self.lines: dict[str, tuple[int, list[str]]] = {}
        for first, text in blocks:
            for self.end, (key, *words), after in split_lines(first, text):
                if key == "SV" and not words:
                    self.rest = self.end + 1, text[after:]
                    return
                if key in self.lines:
                    raise self.refuse("SV", f"a second {key} line")
                if key == "solver_type":
                    raise self.refuse("SV", "this is a LIBLINEAR model, not a LIBSVM model")
                if key not in _KEYS:
                    raise self.refuse("SV", f"{quoted(key)} begins no line in the header of a LIBSVM model")
                self.lines[key] = self.end, words
        raise self.refuse("SV", "the file is cut short: it ends before the SV line")

    def refuse(self, key: str, cause: str) -> Exception:
        return refusal(self.path, cause, f"line {self.lines[key][0] if key in self.lines else self.end}")

    def _words(self, key: str, count: int) -> list[str]:
        if key not in self.lines:
            raise self.refuse(key, f"the header ends without its {key} line")
        if len(words := self.lines[key][1]) != count:
            raise self.refuse(key, f"the {key} line has {len(words)} values, and should have {count}")
        return words

    def choice(self, key: str, options: Collection[str]) -> str:
        if (word := self._words(key, 1)[0]) not in options:
            raise self.refuse(key, f"{key} {quoted(word)} is not one of {', '.join(options)}")
        return word

    def numbers(self, key: str, count: int, whole: bool = False) -> Array:
        values = np.array(finite_numbers(self._words(key, count), self.path, self.lines[key][0]))
        if whole and not _are_counts(values).all():
            raise self.refuse(key, f"{key} takes whole numbers from 0 to {2**31 - 2}")
        return values.astype(np.int64) if whole else values


def _lists(header: _Header, svm_type: str, classes: int, total: int) -> dict[str, Array]:
    pairs = classes * (classes - 1) // 2
    lists = {"rho": header.numbers("rho", pairs)}
    if svm_type in CLASSIFIERS:
        lists |= {"label": header.numbers("label", classes), "nr_sv": header.numbers("nr_sv", classes, whole=True)}
        if np.unique(lists["label"]).size < classes:
            raise header.refuse("label", "a label appears twice")
        if lists["nr_sv"].sum() != total:
            raise header.refuse("nr_sv", f"nr_sv adds up to {lists['nr_sv'].sum()}, and total_sv is {total}")
        optional = {"probA": pairs, "probB": pairs}
    else:
        optional = {"probA": 1} if svm_type in REGRESSORS else {"prob_density_marks": DENSITY_MARKS}
    if optional.keys() & header.lines.keys():
        lists |= {key: header.numbers(key, count) for key, count in optional.items()}
    return lists

import copy
import hashlib
import io
import json
import random
import re
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from libsvm_programs import sample
from scipy.sparse import csr_matrix
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, PredefinedSplit

import widemargin
from widemargin import SVC, SVR, FileFormatError, load, save
from widemargin.storage import model_file

X, NUMBERS = sample(rows=40)
WORDS = np.array(["a", "é", "", "line\nbreak"])[np.arange(40) % 4]
NEW = sample(rows=20, seed=1)[0]
TABLE = pd.DataFrame({"size": X[:, 0], "word": WORDS})
ESTIMATORS = [
    SVC(),
    SVC(kernel="linear", class_weight="balanced"),
    SVC(kernel="poly", probability=True, random_state=np.random.RandomState(0)),
    SVC(C=np.inf, multi_class="ovr", kernel="laplacian"),
    widemargin.NuSVC(probability=True),
    widemargin.MaxMarginClassifier(0.1, "rbf"),
    widemargin.OneClassSVM(),
    SVR(),
    SVR(epsilon=100),
    widemargin.NuSVR(kernel="linear"),
    widemargin.SVCCV(Cs=[1, 2], gammas=[0.5], cv=KFold(2)),
    widemargin.SVRCV(Cs=range(1, 3), gammas=[0.5], epsilons=[0.1], cv=2),
    widemargin.SVCCV(cv=PredefinedSplit(np.arange(len(X)) // 5 % 2), probability=True),
    widemargin.LinearSVC(),
    widemargin.LinearSVC(multi_class="crammer_singer", probability=True),
    widemargin.LinearSVR(),
    SVC(n_components=10),
]
METHODS = ["predict", "predict_proba", "decision_function", "score_samples", "signed_distance"]
JUNK = [None, True, -1, 0, 3, 2**31, 10**30, 0.5, -1e308, "", "\x1b[2J", "rbf", "ovr", "linear", "precomputed", [], [0]]
JUNK += [{"float": "nan"}, {"array": 0}, {"tuple": []}, {"dict": []}, {"SVC": {}}, {"os.system": {}}]
ARRAY_CHANGES = [
    *(lambda a, dtype=dtype: a.astype(dtype) for dtype in ("f2", "f4", ">f8", "i1", "i8", "u8", "?", "c16", "U3")),
    *(lambda a, value=value: np.full(a.shape, value).astype(a.dtype) for value in (0, -1, 2**31 - 1, 1e308, np.nan)),
    lambda a: a[:0],
    lambda a: a[1:],
    lambda a: a[..., 1:],
    lambda a: a[::-1],
    lambda a: a[None],
    lambda a: a.T,
    lambda a: np.asfortranarray(a),
    lambda a: np.concatenate([a, a]),
    lambda a: np.zeros((), a.dtype),
    lambda a: np.empty((10**12, 0), a.dtype),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.wm"


def outputs(model, rows):
    return {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}


def parts_of(model, path):
    save(model, path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def summed(content):
    return content + hashlib.sha256(content).hexdigest().encode()


def packed(parts, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return summed(content.getvalue())


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


@pytest.mark.parametrize("form", [np.asarray, csr_matrix, lambda rows: pd.DataFrame(rows, columns=list("abcdé"))])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_a_model_comes_back_exactly(estimator, form, path):
    model = clone(estimator).fit(form(X), WORDS if is_classifier(estimator) else NUMBERS)
    expected = outputs(model, form(NEW))
    save(model, path)
    loaded, content = load(path), path.read_bytes()
    assert type(loaded) is type(model)
    np.testing.assert_equal(outputs(loaded, form(NEW)), expected)
    assert list(getattr(loaded, "feature_names_in_", [])) == list(getattr(form(X), "columns", []))
    save(loaded, path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("y", [WORDS.astype(object), NUMBERS > 3, NUMBERS.astype(np.int8), NUMBERS.astype(np.float32)])
def test_labels_keep_their_type(y, path):
    save(model := SVC(class_weight={y[0]: 2}).fit(X, y), path)
    np.testing.assert_array_equal(load(path).predict(NEW), model.predict(NEW), strict=True)
    assert load(path).class_weight == model.class_weight


def test_a_precomputed_kernel_and_several_targets(path):
    save(model := SVR(kernel="precomputed").fit(X @ X.T, np.c_[NUMBERS, -NUMBERS]), path)
    np.testing.assert_array_equal(load(path).predict(NEW @ X.T), model.predict(NEW @ X.T))


def test_a_loaded_model_resumes(path):
    save(SVC(warm_start=True).fit(X, WORDS), path)
    assert load(path).fit(X, WORDS).n_iter_.sum() < SVC().fit(X, WORDS).n_iter_.sum()


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    path.write_text("old")
    with pytest.raises(NotFittedError):
        save(SVC(), path)
    with pytest.raises(TypeError, match="its kernel"):
        save(SVC(kernel=lambda a, b: a @ b.T).fit(X, WORDS), path)
    monkeypatch.setattr(np, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(SVC().fit(X, WORDS), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_later_version_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "VERSION", model_file.VERSION + 1)
        save(SVC().fit(X, WORDS), path)
    with pytest.raises(FileFormatError, match=f"version {model_file.VERSION + 1}.*Upgrade"):
        load(path)


def test_any_damage_is_noticed(path, mutations):
    save(SVC().fit(X, WORDS), path)
    content = path.read_bytes()
    for damaged in {b"", content[:100], content[:-1], *mutations(content, 200)} - {content}:
        path.write_bytes(damaged)
        with pytest.raises(FileFormatError, match=r"checksum|not a widemargin model"):
            load(path)


def test_a_file_cannot_run_code_or_claim_memory(path, peak_memory):
    parts = parts_of(SVC().fit(X, WORDS), path)
    shared = {"version": 1, "arrays": 1, "model": [{"tuple": {"array": 0}}] * 1000}
    huge = npy(np.zeros(1)).replace(b"(1,), }        ", b"(999999999,), }")
    cases = {
        "plain values": packed(parts | {"0.npy": npy(np.array([print]))}),
        "does not know": packed({"model.json": json.dumps(shared | {"arrays": 0, "model": {"os.system": ["true"]}})}),
        "compressed": packed(parts, zipfile.ZIP_DEFLATED),
        "size that its header states": packed(parts | {"0.npy": huge}),
        "twice": packed({"model.json": json.dumps(shared), "0.npy": npy(np.zeros(10_000))}),
        "recursion": packed({"model.json": "[" * 100_000}),
    }
    for cause, content in cases.items():
        path.write_bytes(content)
        with peak_memory(below=2**23), pytest.raises(FileFormatError, match=cause):
            load(path)


def test_sparse_rows_cannot_point_outside_their_values(path):
    parts = parts_of(model := SVC().fit(csr_matrix(X), WORDS), path)
    name = next(name for name, part in parts.items() if part == npy(model.support_vectors_.indptr))
    path.write_bytes(packed(parts | {name: npy(np.r_[10**6 * model.support_vectors_.indptr[:-1], 0])}))
    with pytest.raises(FileFormatError, match="out of order"):
        load(path)


def places(node):
    """Every container in a JSON tree, with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def mutated(parts, rng):
    """The parts with one value of the JSON replaced or removed, or one array changed."""
    if rng.random() < 0.6:
        index = json.loads(parts["model.json"])
        node, key = rng.choice(list(places(index)))
        node[key] = copy.deepcopy(rng.choice(JUNK))
        if rng.random() < 0.1:
            del node[key]
        return parts | {"model.json": json.dumps(index)}
    name = rng.choice([name for name in parts if name.endswith(".npy")])
    with warnings.catch_warnings(action="ignore"):
        try:
            return parts | {name: npy(rng.choice(ARRAY_CHANGES)(np.load(io.BytesIO(parts[name]))))}
        except ValueError:  # text that is no number
            return parts


FUZZED = {
    "probabilities": lambda: (SVC(probability=True).fit(X, WORDS), NEW),
    "sparse": lambda: (SVC(kernel="poly").fit(csr_matrix(X), NUMBERS), csr_matrix(NEW)),
    "linear": lambda: (SVC(kernel="linear").fit(csr_matrix(X), NUMBERS > 3), NEW),
    "precomputed": lambda: (SVR(kernel="precomputed").fit(X @ X.T, NUMBERS), NEW @ X.T),
    "novelty": lambda: (widemargin.OneClassSVM().fit(X), NEW),
    "table": lambda: (widemargin.AutoSVM(C=1, gamma=1, cv=0).fit(TABLE, NUMBERS), TABLE),
    "search": lambda: (widemargin.SVCCV(Cs=[1], gammas=[0.5], cv=2).fit(X, NUMBERS), NEW),
}


def loads_and_predicts(path, rows):
    """False if the file is refused. A model that loads may raise only the errors that a fitted one can."""
    try:
        model = load(path)
    except FileFormatError as error:
        assert str(error).isprintable()
        return False
    try:
        with np.errstate(all="ignore"):
            assert all(len(output) == rows.shape[0] for output in outputs(model, rows).values())
    except (ValueError, AttributeError) as error:
        assert re.search("is expecting|overflow|infinity|sparse input|predict_proba", str(error)), error
    return True


@pytest.mark.parametrize("name", FUZZED)
def test_mutated_files_with_a_right_checksum_are_refused_or_predict(name, path, mutations, peak_memory):
    model, rows = FUZZED[name]()
    parts, rng, outcomes = parts_of(model, path), random.Random(0), set()
    contents = [packed(mutated(parts, rng)) for _ in range(150)]
    contents += map(summed, mutations(path.read_bytes()[: -model_file.DIGEST_BYTES], 20))
    for content in contents:
        path.write_bytes(content)
        outcomes.add(loads_and_predicts(path, rows))  # before the watch: an odd type may have code compiled for it
    with peak_memory(below=2**24):
        for content in contents[::5]:
            path.write_bytes(content)
            loads_and_predicts(path, rows)
    assert outcomes == {True, False}

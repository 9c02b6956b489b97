import itertools
import re

import numpy as np
import pytest
from libsvm_programs import needs_libsvm, sample, theirs, write_kernel, write_libsvm
from scipy.sparse import csr_matrix
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin
from widemargin import SVC, SVR, FileFormatError, read_libsvm_model, write_libsvm_model
from widemargin.interop.libsvm import text as libsvm_text

pytestmark = pytest.mark.filterwarnings("ignore::widemargin.IndefiniteKernelWarning")

MODEL = """\
svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 3
total_sv 4
rho 0.1 -0.2 0.3
label 5 -1 2
probA -2 -1.5 -3
probB 0.1 0.2 -0.3
nr_sv 2 1 1
SV
0.75 1 1:1 3:-0.5
0.25 0 2:2
-1 0.5 1:-1 2:0.25
-1 -0.5 3:1
"""
ESTIMATORS = [
    (SVC(break_ties=False), (7, -2, 3, 5)),
    (SVC(kernel="linear"), (7, -2)),
    (SVC(kernel="poly", degree=2, coef0=1, break_ties=False, class_weight={7: 0}), (7, -2, 3)),
    (SVC(probability=True), (7, -2, 3, 5)),
    (SVC(probability=True, multi_class="ovr"), (7, -2)),
    (widemargin.NuSVC(kernel="sigmoid", gamma=0.05, nu=0.8), (7, -2)),
    (widemargin.MaxMarginClassifier(1.0, "rbf"), (7, -2)),
    (widemargin.OneClassSVM(), (1,)),
    (SVR(), (7, -2, 3)),
    (SVR(epsilon=100), (7, -2, 3)),
    (widemargin.NuSVR(kernel="linear"), (7, -2, 3)),
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    def read_text(text, *arguments, **options):
        (tmp_path / "model").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_libsvm_model("model", *arguments, **options)

    return read_text


def assert_predicts_as_svm_predict(model, X, probability):
    theirs("predict", "-b", int(probability), "test", "model", "out")
    output = np.loadtxt("out", skiprows=int(probability), ndmin=2)
    if probability:  # LIBSVM stops coupling the pairs at about this accuracy
        listed = np.loadtxt("out", str, max_rows=1)[1:].astype(int)
        np.testing.assert_allclose(model.predict_proba(X), output[:, 1:][:, listed.argsort()], atol=4e-3)
        clear = np.diff(np.sort(output[:, 1:]))[:, -1] > 0.01
        X, output = X[clear], output[clear]
    np.testing.assert_allclose(model.predict(X), output[:, 0], atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, csr_matrix])
@pytest.mark.parametrize(("model", "labels"), ESTIMATORS, ids=str)
def test_a_written_model_reads_back(model, labels, form, tmp_path):
    (X, y), new = sample(labels), sample(labels, seed=1)[0]
    write_libsvm_model(model.fit(form(X), y), "model")
    probability = getattr(model, "probability", False)
    back = read_libsvm_model("model", 5, probability=probability)
    widemargin.save(back, "saved")
    for method in {"predict", "decision_function", "predict_proba"} & set(dir(model)):
        for copy in (back, widemargin.load("saved")) if hasattr(model, method) else ():
            np.testing.assert_allclose(getattr(copy, method)(form(new)), getattr(model, method)(new), atol=1e-10)
    assert vars(back).keys() >= vars(model).keys() - {"budget", "C_"}
    write_libsvm_model(back, "again")
    assert (tmp_path / "again").read_text() == (tmp_path / "model").read_text()


@needs_libsvm
@pytest.mark.parametrize(("model", "labels"), ESTIMATORS, ids=str)
def test_svm_predict_reads_our_models(model, labels):
    write_libsvm_model(model.fit(*sample(labels)), "model")
    X, y = sample(labels, 500, seed=1)
    write_libsvm("test", X, y)
    assert_predicts_as_svm_predict(model, X, getattr(model, "probability", False))


@needs_libsvm
@pytest.mark.parametrize("kernel", range(5))
@pytest.mark.parametrize(
    ("kind", "labels"), [(0, (7, -2, 3, 5)), (0, (2, 9)), (1, (9, 2)), (2, (1,)), (3, (7, -2, 3)), (4, (7, -2, 3))]
)
def test_we_read_the_models_of_svm_train(kind, labels, kernel, tmp_path):
    (X, y), (new, new_y) = sample(labels), sample(labels, 200, seed=1)
    if kernel == 4:
        write_kernel(tmp_path / "train", X @ X.T, y)
        write_kernel(tmp_path / "test", new := new @ X.T, new_y)
    else:
        write_libsvm("train", X, y)
        write_libsvm("test", new, new_y)
    theirs("train", "-s", kind, "-t", kernel, "-b", int(kind != 2), "-r", 0.5, "train", "model")
    for probability in {False, kind < 2}:
        model = read_libsvm_model("model", new.shape[1], probability=probability)
        assert_predicts_as_svm_predict(model, new, probability)


def test_scores_follow_the_formula(read):
    X = np.random.default_rng(0).normal(size=(50, 3))
    vectors = np.array([[1, 0, -0.5], [0, 2, 0], [-1, 0.25, 0], [0, 0, 1]])
    a, b, c, d = np.exp(-0.5 * ((X - vectors[:, None]) ** 2).sum(axis=2))
    five_minus, five_two, minus_two = 0.75 * a + 0.25 * b - c - 0.1, a - d + 0.2, 0.5 * c - 0.5 * d - 0.3
    model = read(MODEL).set_params(decision_function_shape="ovo")
    assert model.classes_.tolist() == [-1, 2, 5]
    np.testing.assert_allclose(model.decision_function(X).T, [minus_two, -five_minus, -five_two], atol=1e-12)
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("labels", list(itertools.permutations("123")))
def test_ties_go_to_the_label_listed_first_and_zero_to_the_later(read, labels):
    def winner(rho, labels):
        count = len(labels)
        header = f"svm_type c_svc\nkernel_type linear\nnr_class {count}\ntotal_sv 0\nrho {rho}\n"
        return str(read(f"{header}label {' '.join(labels)}\nnr_sv{' 0' * count}\nSV\n").predict([[1.0]])[0])

    assert winner("-1 1 -1", labels) == labels[0]  # each class wins once
    assert winner("0 0 0", labels) == labels[2]
    assert winner("0", labels[:2]) == labels[1]


def test_a_score_of_zero_is_an_outlier(read):
    model = read("svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 2\nSV\n1 1:1\n")
    assert model.predict([[2.0], [2.000001]]).tolist() == [-1, 1]


def test_a_precomputed_model_keeps_its_serial_numbers(tmp_path):
    X, y = sample()
    model = SVC(kernel="precomputed", break_ties=False).fit(X @ X.T, y)
    write_libsvm_model(model, "model")
    assert re.findall(r" 0:(\d+)$", (tmp_path / "model").read_text(), re.M) == [str(n + 1) for n in model.support_]
    assert (read_libsvm_model("model", len(X)).predict(X @ X.T) == model.predict(X @ X.T)).all()


def test_columns(read):
    assert read(MODEL).n_features_in_ == 3
    assert read(MODEL, first_index=0).n_features_in_ == read(MODEL.replace("1:1", "0:1")).n_features_in_ == 4
    assert read(MODEL, 9).support_vectors_.shape == (4, 9)
    with pytest.raises(FileFormatError, match="at least 3 columns"):
        read(MODEL, 2)


def test_a_read_model_can_be_fitted_again(read):
    X, y = sample()
    assert (read(MODEL).fit(X, y).predict(X) == SVC(gamma=0.5, break_ties=False).fit(X, y).predict(X)).all()


@pytest.mark.parametrize(
    ("model", "change", "named"),
    [
        (SVC(kernel="laplacian"), None, "laplacian kernel"),
        (SVC(kernel=lambda a, b: a @ b.T), None, "callable kernel"),
        (SVC(multi_class="ovr"), None, "one-vs-rest"),
        (SVC(), lambda y: np.where(y > 3, "yes", "no"), "the label 'no'"),
        (SVC(), lambda y: y * 2**31, "32-bit"),
        (SVC(), lambda y: np.where(y > 3, "1", "+1"), "same integer"),
        (SVC(probability=True, class_weight={7: 0}), None, "no weight"),
        (SVR(), lambda y: np.c_[y, -y], "2 targets"),
        (make_pipeline(StandardScaler(), SVC()), None, "Pipeline"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_by_name(model, change, named, tmp_path):
    X, y = sample()
    (tmp_path / "model").write_text("old")
    with pytest.raises(ValueError, match=named):
        write_libsvm_model(model.fit(X, change(y) if change else y), "model")
    assert (tmp_path / "model").read_text() == "old"


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        write_libsvm_model(SVC(), "model")


def test_a_model_cut_anywhere_names_a_line(read):
    for size in range(len(MODEL)):
        with pytest.raises(FileFormatError, match=r"^model, line \d+: "):
            read(MODEL[:size])


@pytest.mark.parametrize("size", [1, 30, 150])
def test_blocks_may_end_anywhere(read, size, monkeypatch):
    whole = read(MODEL)
    monkeypatch.setattr(libsvm_text, "BLOCK_CHARACTERS", size)
    pieces = read(MODEL.replace("\n", " \r\n\r\n").replace(" ", " \t"))
    assert (pieces.support_vectors_ != whole.support_vectors_).nnz == (pieces.dual_coef_ != whole.dual_coef_).nnz == 0
    with pytest.raises(FileFormatError, match="line 15: feature 3's value"):
        read(MODEL.replace("3:1\n", "3:x\n"))


@pytest.mark.parametrize("key", [line.split()[0] for line in MODEL.splitlines()[:10]])
def test_a_missing_line_is_named(read, key):
    with pytest.raises(FileFormatError, match=f"line 10: the header ends without its {key} line"):
        read(re.sub(f"{key} .*\n", "", MODEL))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c_svc", "svc", "line 1: svm_type 'svc'"),
        ("svm_type", "solver_type", "line 1: .*LIBLINEAR"),
        ("gamma 0.5", "gamma nan", "line 3: .*'nan'"),
        ("nr_class 3", "nr_class 2000000000", "line 6: the rho line has 3 values"),
        ("total_sv 4", "total_sv 5", "line 10: nr_sv adds up to 4"),
        ("5 -1 2", "5 -1 5", "line 7: a label appears twice"),
        ("0.25 0 2:2", "0.25", "line 13: a vector begins with 2 coefficients, not 1"),
        ("0.25 0 2:2", "0.25 2:2", "line 13: .*'2:2'"),
        ("0.25 0 2:2", "\n0.25 0 2:2 2:1", "line 14: index 2 appears more than once"),
        ("3:1\n", "4294967297:1\n", "line 15: index '4294967297'"),
        ("3:1\n", "3:1\n1 1 1:1\n", "line 16: there are more vectors"),
        ("rbf", "precomputed", "line 12: with a precomputed kernel"),
    ],
)
def test_a_wrong_line_is_named(read, old, new, message):
    with pytest.raises(FileFormatError, match=message):
        read(MODEL.replace(old, new))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_mutated_files_are_read_or_refused(read, mutations, peak_memory, kernel):
    outcomes = set()
    read(MODEL.replace("rbf", kernel)).predict(np.ones((2, 3)))
    with peak_memory(below=2**25):
        for content in mutations(MODEL.replace("rbf", kernel).encode(), 400):
            try:
                model = read(content, probability=True)
            except FileFormatError as error:
                assert str(error).isprintable()
                outcomes.add("refused")
                continue
            if model.n_features_in_ < 1000:
                assert np.isin(model.predict(np.ones((2, model.n_features_in_))), model.classes_).all()
                outcomes.add("read")
    assert outcomes == {"read", "refused"}

import re
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import sklearn.svm
from libsvm_programs import needs_libsvm, sample, theirs, write_kernel, write_libsvm
from scipy.sparse import csr_matrix

from widemargin.interop.libsvm.folds import _draws, splits
from widemargin.interop.libsvm.record import read_record

NUMBER = r"-?\d+\.?\d*(?:e[-+]\d+)?"


def write_files(kernel=2, labels=(7, -2, 3, 5)):
    (X, y), (new, new_y) = sample(labels), sample(labels, 200, seed=1)
    if kernel == 4:
        write_kernel(Path("train"), (X @ X.T + 1) ** 2, y)
        write_kernel(Path("test"), (new @ X.T + 1) ** 2, new_y)
    else:  # the test rows have features that training never saw
        write_libsvm("train", np.insert(X, 2, 0, axis=1), y)
        write_libsvm("test", new := np.c_[np.insert(new, 2, 0.3, axis=1), new[:, :2]], new_y)
    return X, y, new


def assert_alike(text, expected, **tolerances):
    """The same words, and nearly the same numbers."""
    text, expected = (re.sub(r"(?m)#iter = \d+|^[.*]+|^Warning.*\n|\n(?=WARNING).*\n", "", t) for t in (text, expected))
    assert re.sub(NUMBER, "", text).split() == re.sub(NUMBER, "", expected).split()
    np.testing.assert_allclose(*(np.array(re.findall(NUMBER, t), float) for t in (text, expected)), **tolerances)


@needs_libsvm
@pytest.mark.parametrize("kernel", range(5))
@pytest.mark.parametrize("kind", range(5))
def test_every_model_and_kernel_is_that_of_svm_train(ours, kind, kernel):
    write_files(kernel)
    # Where nu times the rows is whole, no vector need be free, and then rho is not unique.
    extra = {1: "-d 2 -g 0.7 -r 1", 3: "-g 0.02 -r 0.1"}.get(kernel, "")
    options = f"-s {kind} -t {kernel} -c 2 -n 0.71 -p 0.2 -e 1e-7 -m 50 -h 0 {extra} train".split()
    if (kind, kernel) == (2, 0):  # about the origin, the one-class hyperplane would be nothing
        write_libsvm("train", sample()[0] + 1, sample()[1])
    assert_alike(ours("train", *options, "ours").out, theirs("train", *options, "theirs"), rtol=2e-3, atol=2e-3)
    for model in ("ours", "theirs"):
        assert ours("predict", "test", model, "a").out == theirs("predict", "test", model, f"{model}.out")
        np.testing.assert_allclose(np.loadtxt("a"), np.loadtxt(f"{model}.out"), atol=1e-9)
    np.testing.assert_allclose(np.loadtxt("ours.out"), np.loadtxt("theirs.out"), atol=2e-3)


@needs_libsvm
@pytest.mark.parametrize("labels", [(-1, 1), (0, 1), (1, 0), (4,)])
def test_the_header_is_that_of_svm_train(ours, labels):
    write_files(labels=labels)
    options = ["-q", "-e", 1e-7, "-w1", 2, "-w-1", 0.5, "-w1", 1.5, "train"]
    assert ours("train", *options).out == theirs("train", *options, "theirs")
    assert_alike(*(Path(name).read_text().split("SV")[0] for name in ("train.model", "theirs")), atol=1e-5)
    assert ours("predict", "test", "theirs", "a").out == theirs("predict", "test", "train.model", "b")
    assert Path("a").read_text() == Path("b").read_text()


@needs_libsvm
@pytest.mark.skipif(sys.platform != "linux", reason="LIBSVM's folds follow the C library")
@pytest.mark.parametrize("options", ["-v 5", "-v 7 -s 1", "-v 3 -s 2", "-v 4 -s 3", "-v 3 -s 4 -t 4", "-v 3 -t 4"])
def test_cross_validation_gives_the_figures_of_svm_train(ours, options):
    write_files(4 if "-t" in options else 2)
    options = [*options.split(), "-q", "-e", 1e-7, "train"]
    assert_alike(ours("train", *options).out, theirs("train", *options), rtol=1e-4)
    assert not Path("train.model").exists()


@needs_libsvm
@pytest.mark.parametrize(("kind", "labels"), [(0, (7, -2, 3, 5)), (1, (2, 9)), (0, (4,)), (3, (7, -2, 3)), (4, (1, 2))])
def test_probabilities_go_both_ways(ours, kind, labels):
    write_files(labels=labels)
    options = ["-s", kind, "-b", 1, "-q", "train"]
    ours("train", *options, "ours")
    theirs("train", *options, "theirs")
    columns = {}
    for model in ("ours", "theirs"):
        assert ours("predict", "test", model, "a").out == theirs("predict", "test", model, "b")
        printed = ours("predict", "-b", 1, "test", model, "a").out
        assert_alike(printed, theirs("predict", "-b", 1, "test", model, "b"), rtol=0.01)
        assert kind > 2 or Path("a").read_text().split("\n")[0] == Path("b").read_text().split("\n")[0]
        a, b = (np.loadtxt(name, skiprows=1, ndmin=2)[:, int(kind < 2) :] for name in "ab")
        np.testing.assert_allclose(a, b, atol=4e-3)
        columns[model] = a
    assert np.abs(columns["ours"] - columns["theirs"]).mean() < 0.03
    if kind > 2:
        np.testing.assert_allclose(read_record("ours").probA, read_record("theirs").probA, rtol=0.05)


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ("-c 3 -w7 2 -w-2 0.5", sklearn.svm.SVC(C=3, class_weight={7: 2, -2: 0.5})),
        ("-s 1 -n 0.61 -t 1 -d 2 -r 1", sklearn.svm.NuSVC(nu=0.61, kernel="poly", degree=2, coef0=1)),
        ("-s 2 -n 0.2", sklearn.svm.OneClassSVM(nu=0.2)),
        ("-s 3 -p 0.5", sklearn.svm.SVR(epsilon=0.5)),
        ("-s 4 -t 0", sklearn.svm.NuSVR(kernel="linear")),
    ],
)
def test_the_options_reach_the_model(ours, options, reference):
    X, y, new = write_files(labels=(-2, 3, 7))
    ours("train", "-e", 1e-7, *options.split(), "train", "model")
    assert ours("predict", "-q", "test", "model", "out").out == ""
    reference.set_params(gamma=1 / 6, tol=1e-7).fit(np.c_[np.insert(X, 2, 0, axis=1), 0 * X[:, :2]], y)
    np.testing.assert_allclose(np.loadtxt("out"), reference.predict(new), atol=1e-4)


def test_a_worked_example(ours):
    Path("train").write_text("-1 1:-1\n+1 1:1\n+1 1:3\n")
    printed = ours("train", "-t", 0, "train").out
    expected = "optimization finished, nu = 0.333333 obj = -0.5, rho = 0 nSV = 2, nBSV = 0 Total nSV = 2"
    assert_alike(printed, expected, atol=1e-6)
    expected = "svm_type c_svc kernel_type linear nr_class 2 total_sv 2 rho 0 label 1 -1 nr_sv 1 1 SV 0.5 1:1 -0.5 1:-1"
    assert_alike(Path("train.model").read_text(), expected, atol=1e-6)
    Path("test").write_text("# a comment\r\n1 qid:3 0:9 1:0.5\r\n\r\n1 1:-2 2000000000:1\r\n-1 1:-3\r\n")
    assert ours("predict", "test", "train.model", "out").out == "Accuracy = 66.6667% (2/3) (classification)\n"
    assert Path("out").read_text() == "1\n-1\n-1\n"


def test_a_precomputed_kernel_follows_the_serial_numbers(ours):
    X, y, _ = write_files(4)
    lines = Path("train").read_text().splitlines(keepends=True)
    Path("some").write_text("".join(lines[100:20:-1]))
    ours("train", "-t", 4, "-e", 1e-7, "some", "model")
    ours("predict", "train", "model", "out")
    write_libsvm("rows", X[100:20:-1], y[100:20:-1])
    write_libsvm("all", X, y)
    ours("train", "-t", 1, "-d", 2, "-g", 1, "-r", 1, "-e", 1e-7, "rows", "model")
    ours("predict", "all", "model", "expected")
    assert Path("out").read_text() == Path("expected").read_text()


def test_fractional_labels_are_classes(ours):
    Path("train").write_text("1.7 1:1\n1.2 1:-1\n")
    assert "cannot read this model" in ours("train", "train", "model").err
    assert "(2/2)" in ours("predict", "train", "model", "out").out
    assert Path("out").read_text() == "1.7\n1.2\n"


@pytest.mark.parametrize("kind", [3, 4])
def test_a_constant_target_needs_no_vectors(ours, kind):
    Path("train").write_text("2.5 1:1\n")
    assert "nSV = 0" in ours("train", "-s", kind, "train", "model").out
    assert "error = 0 " in ours("predict", "train", "model", "out").out


def test_huge_indices_cost_nothing(ours):
    write_libsvm("train", csr_matrix(([1.0, 1.0], [0, 2_000_000_000], [0, 1, 2])), [1, 2], first_index=0)
    ours("train", "-g", 1, "train", "model")
    assert " 2000000000:1\n" in Path("model").read_text()
    assert "(2/2)" in ours("predict", "train", "model", "out").out


def test_probabilities_follow_the_listed_labels(ours):
    write_files()
    ours("train", "-b", 1, "train", "model")
    assert "but disabled" in ours("predict", "test", "model", "votes").out
    ours("predict", "-b", 1, "test", "model", "out")
    assert Path("out").read_text().startswith("labels 7 -2 3 5\n")
    table = np.loadtxt("out", skiprows=1)
    assert (np.array([7, -2, 3, 5])[table[:, 1:].argmax(axis=1)] == table[:, 0]).all()
    assert (table[:, 0] == np.loadtxt("votes")).mean() > 0.9
    np.testing.assert_allclose(table[:, 1:].sum(axis=1), 1, atol=1e-5)


def test_the_laplace_scale_is_the_noise(ours):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1))
    write_libsvm("train", X, np.r_[1e3, 2 * X[1:, 0] + rng.laplace(0, 0.3, 999)])
    printed = ours("train", "-s", 3, "-t", 0, "-b", 1, "train", "model").out
    assert float(printed.split("sigma=")[1]) == pytest.approx(0.3, rel=0.1)
    assert f"sigma={read_record('model').probA[0]:g}\n" in ours("predict", "-b", 1, "train", "model", "out").out


def test_one_class_probabilities_are_deciles_of_the_scores(ours):
    write_files()
    ours("train", "-s", 2, "-b", 1, "train", "model")
    ours("predict", "-b", 1, "train", "model", "out")
    assert Path("out").read_text().startswith("label normal outlier\n")
    label, normal, _ = np.loadtxt("out", skiprows=1).T
    assert normal[label < 0].max() <= 0.5 <= normal[label > 0].min()
    assert np.unique(normal).size == 11 and normal.mean() == pytest.approx(0.5, abs=0.03)


def test_folds():
    assert list(islice(_draws(), 3)) == [1804289383, 846930886, 1681692777]
    y = np.arange(30) % 3
    for folds, by_class in [(5, True), (7, False), (99, True)]:
        parts = list(splits(y, folds, by_class))
        assert len(parts) == min(folds, 30)
        assert sorted(np.concatenate([held for _, held in parts])) == list(range(30))
        assert all(sorted([*kept, *held]) == list(range(30)) for kept, held in parts)
    assert all(np.bincount(y[held]).tolist() == [2, 2, 2] for _, held in splits(y, 5, True))


def test_weights_that_have_no_effect_are_reported(ours):
    write_files()
    assert "label 9 specified in weight is not found" in ours("train", "-w9", 2, "train").err
    assert "only for C-SVC" in ours("train", "-s", 1, "-w7", 2, "train").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train -s 5 train out", "-s"),
        ("train -c 0 train out", "'C'"),
        ("train -g inf train out", "'gamma'"),
        ("train -v 1 train", "-v"),
        ("train -wx 1 train out", "-wx 1"),
        ("train -w1 -1 train out", "not negative"),
        ("train -t 4 train out", "train, row 1: with -t 4"),
        ("train absent out", "absent"),
        ("train bad out", "bad, line 2"),
        ("predict bad model out", "bad, line 2"),
        ("predict test cut out", "cut, line"),
        ("predict -b 1 test model out", "-b 1"),
        ("predict test kernel out", "test: the model needs 50 kernel values"),
    ],
)
def test_a_refusal_leaves_the_output_whole(ours, arguments, message):
    write_files()
    ours("train", "train", "model")
    Path("bad").write_text("1 1:1\n2 1:nan\n")
    Path("cut").write_text(Path("model").read_text()[:3000])
    Path("kernel").write_text("svm_type nu_svr\nkernel_type precomputed\nnr_class 2\ntotal_sv 1\nrho 0\nSV\n1 0:50\n")
    Path("out").write_text("old")
    assert message in ours(*arguments.split(), fails=True).err
    assert Path("out").read_text() == "old"


def test_a_warning_names_the_label_in_the_file(ours):
    write_libsvm("train", np.random.default_rng(0).normal(size=(60, 2)), np.where(np.arange(60) % 6, 7, -2))
    assert "predicts 7 for every row" in ours("train", "-q", "-c", 1e-6, "train").err


def test_predict_starts_without_scikit_learn(tmp_path):
    header = "svm_type c_svc\nkernel_type rbf\ngamma 1\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 7 3\nnr_sv 1 1\n"
    (tmp_path / "model").write_text(header + "SV\n1 1:1\n-1 1:-1\n")
    (tmp_path / "rows").write_text("7 1:2\n3 1:-2 5:1\n")
    script = (
        "import sys; from widemargin.cli.main import main; main(['libsvm', 'predict', 'rows', 'model', 'out']);"
        "assert not {'sklearn', 'polars'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "out").read_text() == "7\n3\n"

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import naive_kernel

from widemargin.kernels.computed import Space, TiledGram
from widemargin.kernels.kernel import ON_HISTOGRAMS, WITH_GAMMA, Kernel
from widemargin.kernels.stored import CachedGram
from widemargin.runtime.job import Job

KERNELS = ["linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "intersection"]


def gram_and_truth(name, X, form, job, piece=2**21):
    gamma = 1 / X.shape[1] if name in WITH_GAMMA else 1.0
    coef0, degree = 0.5 * (name in ("poly", "sigmoid")), 3 if name == "poly" else 1
    space = Space.of(Kernel(name, gamma, coef0, degree), form(X), np.arange(len(X)), piece=piece)
    return TiledGram(space, job), naive_kernel(name, X, X, gamma, coef0, degree)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    ("count", "features", "density", "shift"),
    [(2, 1, 1, 0), (67, 3, 1, 0), (131, 37, 1, 5), (97, 150, 0.08, 0), (33, 600, 1, 0)],
)
def test_entries_and_products_are_within_their_rounding_bound(name, form, count, features, density, shift):
    rng = np.random.default_rng(count)
    X = (rng.normal(size=(count, features)) + shift) * (rng.random((count, features)) < density)
    X[-1] = 0
    X = abs(X) if name in ON_HISTOGRAMS else X
    sources, targets = rng.permutation(count)[: count // 2 + 1], rng.permutation(count)
    weights = rng.normal(size=sources.size)
    with Job(2) as job:
        gram, K = gram_and_truth(name, X, form, job, piece=2000)
        K = K[np.ix_(sources, targets)]
        for dtype, closeness in ((np.float32, 1e-3), (np.float64, 1e-11)):
            errors = abs(gram.block(sources, targets, dtype)[:, :count] - K)
            bounds = [gram.rounding(np.array([source]), np.ones(1), targets, dtype) for source in sources]
            assert (errors <= bounds).all()
            assert errors.max() <= closeness * abs(K).max()
            error = abs(gram.product(sources, weights, targets, dtype) - weights @ K)
            assert (error <= gram.rounding(sources, weights, targets, dtype)).all()


@pytest.mark.parametrize("name", ["rbf", "laplacian", "chi2", "sigmoid"])
def test_the_outer_functions_hold_over_their_whole_range(name):
    X = np.r_[0, np.geomspace(1e-6, 900, 150)][:, None]
    rows = np.arange(len(X))
    with Job(1) as job:
        gram, K = gram_and_truth(name, X, np.asarray, job)
        assert_allclose(gram.block(rows, rows, np.float64)[:, : rows.size], K.astype(float), rtol=0, atol=1e-11)


def test_threads_do_not_change_a_product():
    X, rows = np.random.default_rng(0).normal(size=(2000, 8)), np.arange(2000)
    products = []
    for threads in (1, 3):
        with Job(threads) as job:
            gram = TiledGram(Space.of(Kernel("rbf", 0.1), X, rows), job)
            products.append(gram.product(rows, X[:, 0].copy(), rows, np.float32))
    assert np.array_equal(*products)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_blocks_filler_is_in_the_kernels_range(dtype):
    X, rows = np.random.default_rng(0).normal(size=(21, 3)), np.arange(21)
    with Job(1) as job:
        block = TiledGram(Space.of(Kernel("rbf", 300.0), X, rows), job).block(rows, rows, dtype)
    assert block.shape[1] > rows.size
    assert ((block >= 0) & (block < 1.01)).all()


@pytest.mark.parametrize("name", ["rbf", "poly"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("features", "piece"), [(250, 2**21), (1100, 2000)])
def test_a_square_made_from_its_half_is_the_same_to_the_bit(name, dtype, features, piece):
    rng = np.random.default_rng(0)
    X, rows = rng.normal(size=(2300, features)), rng.permutation(2300)[:301]
    with Job(2) as job:
        gram = TiledGram(Space.of(Kernel(name, 1 / features, 0, 2), X, np.arange(2300), piece=piece), job)
        cached = CachedGram(gram, np.arange(2300), dtype, job)
        cached.product(rows[::3], np.ones(101), rows, dtype)
        whole = gram.block(rows, rows.copy(), dtype)[:, : rows.size]
        assert gram.mirrors
        for square in (gram.block(rows, rows, dtype), cached.block(rows, rows, dtype)):
            assert np.array_equal(square[:, : rows.size], whole)
            assert abs(square).max() <= abs(whole).max()

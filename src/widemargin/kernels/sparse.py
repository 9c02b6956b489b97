"""Checking a sparse matrix before SciPy or our compiled code, neither of which checks bounds, reads it."""

from widemargin.kernels.packing import Matrix


def canonical(X: Matrix) -> Matrix:
    """A sparse matrix of any format as CSR with sorted indices and no duplicates. The caller's is not changed."""
    try:
        X = _checked(X) if X.format == "csr" else _checked(_checked(X).tocsr())
    except ValueError as error:
        raise ValueError(f"The sparse matrix is malformed: {error}.") from None
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _checked(X: Matrix) -> Matrix:
    """A new matrix on the same arrays, so that SciPy's constructor checks them and no cached flag is trusted."""
    if X.format == "coo":
        return type(X)((X.data, X.coords), X.shape)
    if X.format == "dia":
        return type(X)((X.data, X.offsets), X.shape)
    if X.format == "lil" and not (len(X.rows) == X.shape[0] and [*map(len, X.rows)] == [*map(len, X.data)]):
        raise ValueError("its rows and its data differ in length")
    if X.format in ("lil", "dok"):
        return X
    X = type(X)((X.data, X.indices, X.indptr), X.shape)
    if (X.indptr[1:] < X.indptr[:-1]).any():  # SciPy skips this check when the last entry is 0 or less.
        raise ValueError("its indptr is out of order")
    X.check_format(full_check=True)
    return X

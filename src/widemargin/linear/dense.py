"""Dense linear algebra in blocks. A call to BLAS or LAPACK does not see Ctrl-C, so each one must be short."""

import ctypes
from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrs

from widemargin.runtime import thresholds
from widemargin.runtime.compiler import Array
from widemargin.runtime.threads import Workers

# SciPy's own wrapper holds the GIL, so problems that run side by side would wait for each other's factors.
_DPOTRF = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_void_p] * 4)(
    get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
)


def pieces(count: int, step: float) -> list[slice]:
    """Slices of about `step` items, and at least one, that cover `count` items."""
    step = max(1, int(step))
    return [slice(first, first + step) for first in range(0, count, step)]


def add_gram(gram: Array, tile: Array, workers: Workers) -> None:
    """gram += tileᵀ tile."""

    def add(pair: tuple[slice, ...]) -> None:
        left, right = pair
        gram[left, right] += tile[:, left].T @ tile[:, right]
        gram[right, left] = gram[left, right].T

    workers.map(add, list(combinations_with_replacement(pieces(len(gram), thresholds.BLOCK_SIDE), 2)))


def solve_rows(triangle: Array, rows: Array, workers: Workers) -> Array:
    """Overwrite each row r with L⁻¹ r, for a lower triangle L, and return the rows."""

    def solve(piece: slice) -> None:
        rows[piece] = solve_triangular(triangle, rows[piece].T, lower=True, check_finite=False).T

    workers.map(solve, pieces(len(rows), thresholds.CALL_WORK / max(1, triangle.size)))
    return rows


def _factor_square(strip: Array) -> bool:
    """Factor the square at the left of these rows, in one call. Returns whether it is positive definite."""
    side, stride, failed = ctypes.c_int(len(strip)), ctypes.c_int(max(1, strip.strides[0] // 8)), ctypes.c_int()
    _DPOTRF(b"L", ctypes.byref(side), strip.ctypes.data, ctypes.byref(stride), ctypes.byref(failed))
    return not failed.value and bool(np.isfinite(strip.diagonal()).all())


def _factor_in_place(matrix: Array, workers: Workers) -> bool:
    """Overwrite the upper triangle with U such that Uᵀ U is the matrix. Returns whether it is positive definite."""
    if len(matrix) ** 3 / 3 <= thresholds.CALL_WORK:
        return _factor_square(matrix)
    for block in pieces(len(matrix), thresholds.BLOCK_SIDE // 2):
        workers.check()
        done, strip = matrix[: block.start, block.start :], matrix[block, block.start :]
        strip -= done[:, : len(strip)].T @ done
        if not _factor_square(strip):
            return False
        solve_rows(strip[:, : len(strip)].T, strip[:, len(strip) :].T, workers)
    return True


def cholesky_solver(matrix: Array, ridge: Array | float, workers: Workers) -> Callable[[Array], Array] | None:
    """A function that solves (matrix + diag(ridge)) x = b, or None if that is not finite and positive definite."""
    for jitter in (1e-15, 1e-13, 1e-10, 1e-6):  # It is relative to each column's size, so their scales do not matter.
        shifted = np.array(matrix, np.float64, order="C")
        np.fill_diagonal(shifted, (np.abs(matrix.diagonal()) + ridge) * (1 + jitter) + 1e-300)
        if _factor_in_place(shifted, workers):
            return lambda right: dpotrs(shifted.T, right, lower=True)[0]
    return None


def solve_identity_plus_gram(rows: Array, right: Array) -> Array:
    """Solve (I + rows rowsᵀ) x = right, by a factor on the smaller side. If rounding spoils that factor, x is wrong."""
    is_tall = len(rows) > rows.shape[1]
    matrix = rows.T @ rows if is_tall else rows @ rows.T
    matrix.reshape(-1)[:: len(matrix) + 1] += 1
    if not matrix.size or not _factor_square(matrix):
        return right
    solution = dpotrs(matrix.T, right @ rows if is_tall else right, lower=True)[0]
    return np.asarray(right - rows @ solution if is_tall else solution)

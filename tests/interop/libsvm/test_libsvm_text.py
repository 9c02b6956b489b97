import numpy as np

from widemargin.interop.libsvm.text import rounded_rows


def test_values_are_rounded_and_spelled_as_by_printf():
    rng = np.random.default_rng(0)
    anything = rng.integers(1, 2**63 - 2**52, 20_000).view(np.float64)
    ties = (rng.integers(10**5, 10**6, 20_000) + 0.5) * 10.0 ** rng.integers(-12, 4, 20_000)
    edges = np.outer([1, 9.999995, 9.9999949, 9.9999951, 1.2], 10.0 ** np.arange(-307, 308)).ravel()
    values = np.r_[anything, ties, edges, np.arange(1, 4096) / 4096, rng.normal(size=20_000), 5e-324]
    values = np.r_[values, -np.nextafter(values[:-1], 0)]
    columns = rng.integers(0, 2 ** rng.integers(1, 32, values.size)).astype(np.int32)
    text = bytes(rounded_rows(np.array([0.1, -3]), np.array([0, 0, values.size]), columns, values)).decode()
    pairs = [f"{column}:{value:g}" for column, value in zip(columns.tolist(), values.tolist(), strict=True)]
    assert text.split(" ") == ["0.10000000000000001", "\n-3", *pairs, "\n"]

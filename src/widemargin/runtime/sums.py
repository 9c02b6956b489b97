"""A sum that keeps its rounding error."""

from widemargin.runtime.compiler import inlined


@inlined
def two_sum(left: float, right: float) -> tuple[float, float]:
    """The rounded sum, and exactly what it lacks (Knuth)."""
    total = left + right
    part = total - left
    return total, (left - (total - part)) + (right - part)

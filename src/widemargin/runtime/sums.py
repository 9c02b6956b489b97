"""A sum that keeps its rounding error."""

from widemargin.runtime.compiler import inlined


@inlined
def two_sum(left: float, right: float) -> tuple[float, float]:
    """The rounded sum and its exact rounding error, by Knuth's TwoSum."""
    total = left + right
    part = total - left
    return total, (left - (total - part)) + (right - part)

"""The line search of Newton steps."""

import math
from collections.abc import Callable


def line_search(slope: Callable[[float], float], start: float, longest: float) -> float:
    """Find where the slope of a convex function is near zero, by regula falsi with the Illinois rule."""
    low, low_slope, high, high_slope, length, side = 0.0, start, math.inf, math.inf, 1.0, 0
    for _ in range(40):
        value = slope(tried := length)
        if abs(value) <= -start / 10 or (value < 0 and length >= longest):
            break
        if value < 0:
            low, low_slope, high_slope, side = length, value, high_slope / (2 if side < 0 else 1), -1
        else:
            high, high_slope, low_slope, side = length, value, low_slope / (2 if side > 0 else 1), 1
        if high == math.inf:
            length *= 2
        else:
            share = low_slope / (low_slope - high_slope)
            length = low + (high - low) * (min(max(share, 0.1), 0.9) if math.isfinite(share) else 0.1)
    return tried

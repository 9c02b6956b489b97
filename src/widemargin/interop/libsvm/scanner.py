"""The compiled first pass over LIBSVM text.

It converts the tokens that are plainly right, and marks the others with NaN for Python to convert or refuse.
benchmarks/libsvm_text.py compares its speed with that of Polars.
"""

import math
from fractions import Fraction

import numpy as np

from widemargin.runtime.compiler import Array, compiled

LABEL = -1  # The index given to the first token of a line.
LARGEST_INDEX = 2**31 - 2  # The number of columns then fits 32 bits.

_NEWLINE, _SPACE, _TAB, _HASH, _COLON, _POINT, _PLUS, _MINUS, _ZERO, _NINE, _SMALL_E, _CAPITAL_E = b"\n \t#:.+-09eE"
_MOST_DIGITS = 19  # Any 19 digits fit 64 bits.
_LARGEST_EXPONENT = 250  # Within it, no product below overflows or becomes subnormal.


def _powers_of_ten() -> tuple[Array, Array]:
    """Each power of ten as its leading 64 bits, rounded down, and the weight of the bit just above them."""
    powers = [Fraction(10) ** exponent for exponent in range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1)]
    weights = [2.0 ** math.frexp(power)[1] for power in powers]
    leading = [power * 2**64 // Fraction(weight) for power, weight in zip(powers, weights, strict=True)]
    return np.array(leading, np.uint64), np.array(weights)


_LEADING_BITS, _WEIGHTS = _powers_of_ten()
_EXACT_POWERS = np.array([float(10**exponent) for exponent in range(23)])


@compiled
def _round_decimal(digits: np.uint64, exponent: int) -> float:
    """digits × 10^exponent, correctly rounded, or NaN in the rare case that 64 bits cannot settle."""
    if digits <= np.uint64(2**53) and -22 <= exponent <= 0:
        return float(float(digits) / _EXACT_POWERS[-exponent])  # Both are exact, so there is one rounding.
    if digits == 0:
        return 0.0
    if not -_LARGEST_EXPONENT <= exponent <= _LARGEST_EXPONENT:
        return math.nan
    weight = _WEIGHTS[exponent + _LARGEST_EXPONENT]
    while digits < np.uint64(2**63):
        digits += digits
        weight *= 0.5
    power = _LEADING_BITS[exponent + _LARGEST_EXPONENT]
    half, mask = np.uint64(32), np.uint64(2**32 - 1)
    digits_high, power_high = digits >> half, power >> half
    product = digits_high * power_high + (digits_high * (power & mask) >> half) + ((digits & mask) * power_high >> half)
    # Four truncations each lost less than 1. Rounding is monotonic, so if both ends round alike, so does the truth.
    return float(float(product) * weight) if float(product) == float(product + np.uint64(4)) else math.nan


@compiled
def _scan_number(text: Array, position: int) -> tuple[float, int]:
    """The number that starts at `position`, or NaN, and the position after it."""
    sign = -1.0 if text[position] == _MINUS else 1.0
    position += text[position] == _MINUS or text[position] == _PLUS
    digits, seen, significant, point = np.uint64(0), 0, 0, -1
    while True:
        character = text[position]
        if _ZERO <= character <= _NINE:
            digits = digits * np.uint64(10) + np.uint64(character - _ZERO)
            seen += 1
            significant += significant > 0 or character != _ZERO
        elif character == _POINT and point < 0:
            point = seen
        else:
            break
        position += 1
    exponent = 0
    if character == _SMALL_E or character == _CAPITAL_E:  # noqa: SIM109 - a tuple compiles more slowly
        position += 1
        direction = -1 if text[position] == _MINUS else 1
        position += text[position] == _MINUS or text[position] == _PLUS
        start = position
        while _ZERO <= text[position] <= _NINE and position < start + 4:
            exponent = 10 * exponent + direction * (text[position] - _ZERO)
            position += 1
        if position == start:
            return math.nan, position
    if seen == 0 or significant > _MOST_DIGITS:
        return math.nan, position
    return sign * _round_decimal(digits, exponent + (point - seen if point >= 0 else 0)), position


@compiled
def _scan(text: Array, starts: Array, indices: Array, values: Array) -> int:
    """Fill in one entry for each token, and return their number. The final newline ends every inner loop."""
    count, position, line_begins = 0, 0, True
    while position < len(text):
        character = text[position]
        if character == _NEWLINE or character == _SPACE or character == _TAB:  # noqa: SIM109
            line_begins |= character == _NEWLINE
            position += 1
        elif character == _HASH:
            while text[position] != _NEWLINE:
                position += 1
        else:
            start, index, value = position, LABEL, math.nan
            if not line_begins:
                index = 0
                while _ZERO <= text[position] <= _NINE and index <= LARGEST_INDEX:
                    index = 10 * index + (text[position] - _ZERO)
                    position += 1
            if line_begins or (text[position] == _COLON and position > start and index <= LARGEST_INDEX):
                value, position = _scan_number(text, position + (not line_begins))
            else:
                index = 0
            while True:
                character = text[position]
                if character == _SPACE or character == _NEWLINE or character == _TAB or character == _HASH:  # noqa: SIM109
                    break
                value = math.nan
                position += 1
            starts[count], indices[count], values[count] = start, index, value
            count += 1
            line_begins = False
    return count


def scan_tokens(text: bytes) -> tuple[Array, Array, Array]:
    """Split whole lines into tokens.

    Parameters
    ----------
    text : bytes
        Lines that end in a line feed.

    Returns
    -------
    starts, indices, values : ndarray
        For each token: its offset in `text`, its feature index or `LABEL`, and its number or NaN.
    """
    characters = np.frombuffer(text + b"\n", np.uint8)
    most = len(characters) // 2
    starts, indices, values = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most)
    count = _scan(characters, starts, indices, values)
    return starts[:count], indices[:count], values[:count]

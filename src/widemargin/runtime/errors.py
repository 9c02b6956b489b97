"""The errors and warnings that callers may want to tell apart."""

ONE_CLASS_LEFT = "Invalid input - all samples with positive weights belong to the same class."
OVERFLOW = (
    "The dual coefficients or intercepts are not finite: the kernel's values overflow float64. "
    "Scale the features, or lower gamma or the degree."
)


class NotSeparableError(ValueError):
    """A hard margin was asked for, and no boundary separates the classes."""


class PrecisionError(ValueError):
    """Float64 cannot solve the problem, and the best model found is no better than a constant."""


class FileFormatError(ValueError):
    """A file cannot be read; the message names the file, the place and the cause."""


class IndefiniteKernelWarning(UserWarning):
    """The kernel is not positive semidefinite, so the optimum found is only local."""


class DegenerateModelWarning(UserWarning):
    """The optimum was found, but is of no use: it is constant, or rounding noise, or flags far too few outliers."""


class OneClassLeftError(ValueError):
    """The weights leave a classifier only one class."""

"""From a table file or a data frame to features: reading, cell values, column roles and preprocessing."""

from typing import Literal

# The command line needs this name before it has imported any library.
TaskName = Literal["classification", "regression", "novelty"]

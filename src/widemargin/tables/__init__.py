"""From a table file or a data frame to features: reading, cell values, column roles and preprocessing."""

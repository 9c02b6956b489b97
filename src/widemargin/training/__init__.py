"""From data and parameters to quadratic programs, and from their solutions to models."""

"""The one quadratic-programming solver behind every kernel model."""

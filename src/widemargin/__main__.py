"""`python -m widemargin`."""

from widemargin.cli.main import run

raise SystemExit(run())

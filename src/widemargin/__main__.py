"""`python -m widemargin`."""

from widemargin.cli.main import main

raise SystemExit(main())

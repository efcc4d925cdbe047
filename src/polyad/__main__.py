"""``python -m polyad``."""

import sys

from polyad.cli.main import main

if __name__ == "__main__":
    sys.exit(main())

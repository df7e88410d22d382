"""``python -m gpuseg`` is the ``gpuseg`` command."""

import sys

from gpuseg.cli import main

if __name__ == "__main__":
    sys.exit(main())

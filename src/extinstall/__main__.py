"""``python -m extinstall``."""

import sys

from extinstall.cli.main import main

sys.exit(main())

"""``python -m mercer`` is the ``mercer`` command."""

import sys

from mercer.cli.main import main

sys.exit(main())

import sys

from gpuevent.cli import main

sys.exit(main())

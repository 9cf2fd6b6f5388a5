import sys

from numafit.cli.main import main

sys.exit(main())

import sys

from xengine.cli.main import main

sys.exit(main())

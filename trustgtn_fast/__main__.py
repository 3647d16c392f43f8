import sys

from trustgtn_fast.cli import main

sys.exit(main())

"""`python -m recsim_ope` is `recsim-ope`."""

import sys

from recsim_ope.cli.main import program

if __name__ == "__main__":
    sys.exit(program())

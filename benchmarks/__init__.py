"""Side-by-side measurements. docs/benchmarks.md has the commands and the figures."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

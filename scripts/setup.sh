#!/usr/bin/env bash
# Makes .venv and installs the project into it. Does nothing while that is up to date.
set -euo pipefail
cd "$(dirname "$0")/.."
if ! cmp -s setup.py .venv/installed_setup.py; then
  "${PYTHON:-python$(<.python-version)}" -m venv --clear .venv
  .venv/bin/python -m pip install --quiet --editable '.[dev]'
  # For the tests. With their own requirements, these would bring an old TensorFlow.
  .venv/bin/python -m pip install --quiet --no-deps recsim==0.2.4 dopamine-rl==4.0.6 opencv-python-headless
  cp setup.py .venv/installed_setup.py
fi

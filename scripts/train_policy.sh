#!/usr/bin/env bash
# Installs the project and runs `recsim-ope train-policy` with these arguments.
set -euo pipefail
"$(dirname "$0")/setup.sh"
exec "$(dirname "$0")/../.venv/bin/recsim-ope" train-policy "$@"

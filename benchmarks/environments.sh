#!/usr/bin/env bash
# Makes .venv-originals (RecSim and Dopamine) or .venv-peers (SCOPE-RL, d3rlpy and others).
# Neither can share an environment with current TensorFlow. RecSim needs Python 3.11.
set -euo pipefail
cd "$(dirname "$0")/.."
name=$1
create() { "python$1" -m venv ".venv-$name"; }
install() { ".venv-$name/bin/pip" install --quiet "$@"; }
case $name in
  originals)
    create 3.11
    install tensorflow==2.15.1 numpy==1.26.4 gym==0.26.2 gin-config scipy pytest
    install --no-deps recsim==0.2.4 dopamine-rl==4.0.6 opencv-python-headless ;;
  peers)
    create "$(<.python-version)"
    install torch==2.13.0 scope-rl==0.2.1 d3rlpy==2.8.1 'minari[all]' lightgbm pyyaml
    install gin-config filelock pyarrow threadpoolctl  # recsim_ope.data needs no TensorFlow.
    install --no-deps sardine-rec==1.0.8
    install --no-deps --ignore-requires-python obp==0.5.7 ;;
  *) echo "usage: $0 originals|peers" >&2; exit 2 ;;
esac

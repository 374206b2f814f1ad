"""Time and memory at real sizes, beside the first release and Open Bandit Pipeline, in one run.

python -m benchmarks.speed DIRECTORY [WORD...]

The directory keeps the inputs, and must hold cartpole.npz. WORDs pick workloads by name.
"""

import io
import json
import os
import pathlib
import subprocess
import sys
import tarfile
import tempfile

from benchmarks import workloads
from benchmarks.suite import ROOT
from benchmarks.timing import print_row

_RELEASE = "7208548"
_PEERS = {
    "1,000,000 one-step rows": ["one_step", 1_000_000, 20],
    "5,000 one-step rows, warm": ["one_step", 5_000, 10],
    "10,000 rankings": ["slates", 10_000],
    "100,000 rankings": ["slates", 100_000],
}


def _unpack_release(directory: pathlib.Path) -> None:
    archive = subprocess.check_output(["git", "archive", _RELEASE], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory / "all", filter="data")
    (directory / "all/recsim_ope").rename(directory / "recsim_ope")
    (directory / "all/configs").rename(directory / "recsim_ope/configs")


def _run(python: object, tree: pathlib.Path, module: str, *arguments: object) -> dict:
    environment = os.environ | {"PYTHONPATH": f"{tree}{os.pathsep}{ROOT}"}
    command = [str(python), "-P", f"-mbenchmarks.{module}", *map(str, arguments)]
    output = subprocess.run(command, env=environment, check=True, capture_output=True).stdout
    return json.loads(output.splitlines()[-1])


def main(directory: str, *words: str) -> None:
    inputs, keys = pathlib.Path(directory).absolute(), ["seconds", "megabytes", "error", "width"]
    print_row(["work", "run by", *keys, "its time over ours"])
    with tempfile.TemporaryDirectory() as scratch:
        _unpack_release(release := pathlib.Path(scratch))
        for name in workloads.ALL:
            if words and not any(word in name for word in words):
                continue
            runs = {}
            if name in _PEERS:  # It goes first, since it draws the rankings.
                python = ROOT / ".venv-peers/bin/python"
                runs["the peer"] = _run(python, ROOT, "open_bandit_speed", inputs, *_PEERS[name])
            if not (name.startswith(("limit", "100,000")) or name.endswith("rankings")):
                runs[_RELEASE] = _run(sys.executable, release, "workloads", name, inputs)
            runs["here"] = _run(sys.executable, ROOT, "workloads", name, inputs)
            for who, found in runs.items():
                ratio = found["seconds"] / runs["here"]["seconds"]
                print_row([name, who, *(found.get(key, "") for key in keys), ratio])


if __name__ == "__main__":
    main(*sys.argv[1:])

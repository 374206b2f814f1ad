"""Times every public interface, cold and warm, on small and large inputs.

    python -m benchmarks.everything [--peers] [WORD...]

Each case has a process of its own, with TensorFlow imported but nothing traced. WORDs pick cases
by name. `--peers` adds the peers that need the environments of `benchmarks/environments.sh`.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import tempfile

from benchmarks import cases
from benchmarks.timing import print_row, seconds, warm_seconds

_LONG_SECONDS = 8  # After that, a second run would show nothing new.


def _time(case: cases.Case, peers: bool) -> None:
    # Commands run as children, but so do peers.
    who = resource.RUSAGE_CHILDREN if "command" in case.name else resource.RUSAGE_SELF
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for name, call, *peer in case.calls(peers):
            cold = seconds(call)
            warm = (
                cold
                if cold > _LONG_SECONDS
                else seconds(call)
                if cold > 0.5
                else warm_seconds(call, rounds=1)[0]
            )
            cells = [f"{peer[0]}: {(theirs := peer[1]()):.3g}", theirs / warm] if peer else ["", ""]
            peak = resource.getrusage(who).ru_maxrss // 1024
            print_row([case.name, name, cold, "" if cold > _LONG_SECONDS else warm, peak, *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    print_row(["case", "call", "cold, s", "warm, s", "peak MB so far", "peer, s", "ratio"])
    for case in cases.ALL:
        if any(word in case.name for word in options.words):
            process = multiprocessing.get_context("fork").Process(
                target=_time, args=(case, options.peers)
            )
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(f"{case.name} failed.")
    if options.peers and options.words == [""]:
        subprocess.run([".venv-originals/bin/python", "-mbenchmarks.ops"], check=True)


if __name__ == "__main__":
    main()

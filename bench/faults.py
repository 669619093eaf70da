"""Kill the real Sutler, fill its disk, corrupt its cache and crowd its state folder. Linux; no network.

.venv/bin/python -m bench.faults [kills] [disk] [cache] [crowd]

A broken promise ends the run with an AssertionError.
"""

import argparse
import subprocess
import sys

from bench import kills, mishaps
from bench.stage import staged

PARTS = ("kills", "disk", "cache", "crowd")
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="one round of each part but the kills")
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in flags.parts or PARTS:
        if part == "disk" and not flags.unshared:
            again = [sys.executable, "-m", "bench.faults", "disk", "--unshared", *["--quick"] * flags.quick]
            subprocess.run([*OWN_MOUNTS, *again], check=True)
            continue
        with staged() as stage:
            if part == "kills":
                kills.report(stage, flags.kills, flags.seed)
            else:
                mishap = {"disk": mishaps.full_disk, "cache": mishaps.corrupt_cache, "crowd": mishaps.crowd}[part]
                mishap(stage, flags.quick)


if __name__ == "__main__":
    main()

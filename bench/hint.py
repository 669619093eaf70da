"""The CPU time of `sutler hint` against a bare interpreter, side by side. Run it with Sutler's own Python."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

ROUNDS = 100
COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "sutler hint": [Path(sys.executable).with_name("sutler"), "hint"],
}


def cpu_ms(argv):
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, f"{argv} failed"
    return (usage.ru_utime + usage.ru_stime) * 1000


def main():
    rounds = [[cpu_ms(argv) for argv in COMMANDS.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(COMMANDS, medians, strict=True):
        print(f"{name:16}{median:6.1f} ms {median / medians[0]:6.2f}x")


if __name__ == "__main__":
    main()

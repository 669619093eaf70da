"""Made by Sutler. Runs the tool beside it, with JSON arguments from the command line or standard input."""

import os
import subprocess
import sys

given = sys.argv[1:] or ([] if sys.stdin.isatty() else ["-"])
piped = (sys.stdin.buffer.read().strip() or b"{}") if given == ["-"] else None
command = ['/PYTHON', "-P", "-m", "sutler", "invoke", 'written.double', *given]
sys.exit(subprocess.run(command, input=piped, env=dict(os.environ, SUTLER_HOME='/SCRATCH/home/.sutler')).returncode)

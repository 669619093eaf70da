"""The command that starts this Sutler from any folder, whatever PATH is."""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from sutler.system.home import Home

NAME = "sutler"  # of its entry in every host


def command(*words: str) -> list[str]:
    script = Path(sys.executable).with_name("sutler.exe" if sys.platform == "win32" else "sutler")
    # Without -P, a project's own json.py would be imported into Sutler, outside any sandbox.
    return [str(script), *words] if script.is_file() else [sys.executable, "-P", "-m", "sutler", *words]


def shell_line(argv: Sequence[str]) -> str:
    if sys.platform == "win32":  # forward slashes survive bash, cmd and PowerShell alike
        return subprocess.list2cmdline([word.replace("\\", "/") for word in argv])
    return shlex.join(argv)


def environment(home: Home) -> dict[str, str]:
    """What a host must pass on, so that its Sutler shares the owner's state."""
    return {} if home.root == (Path.home() / ".sutler").resolve() else {"SUTLER_HOME": str(home.root)}


def is_temporary() -> bool:
    """Whether this copy lives in the cache of `uvx` or `pipx run`."""
    return bool(re.search(r"[\\/](archive-v\d+|\.?cache[\\/]pipx|pipx[\\/]\.cache)[\\/]", sys.prefix))


def starts_sutler(argv: Sequence[str]) -> bool:
    """Whether a command runs Sutler's server: directly, by `python -m`, or through a runner such as uvx."""
    for place, word in enumerate(argv):
        if re.fullmatch(r"(.*[\\/])?sutler(\.exe)?([@=][^\\/]*)?", word, re.IGNORECASE):
            rest = argv[place + 1 : place + 2]
            is_folder = place > 0 and not rest and bool(re.search(r"[\\/]", word))
            if not is_folder and list(rest) in ([], ["serve"]):
                return True
    return False

"""Programs are found even when a desktop application started Sutler with a minimal PATH."""

import os
import re
import shutil
import sys
from pathlib import Path

SYSTEM_PLACES = (
    *("/opt/homebrew/bin", "/usr/local/bin", "/home/linuxbrew/.linuxbrew/bin", "/opt/local/bin"),
    *("/usr/bin", "/bin", "/snap/bin", "/run/current-system/sw/bin"),
)
HOME_PLACES = (
    *(".local/bin", ".volta/bin", ".bun/bin", ".deno/bin", ".cargo/bin", "go/bin", ".nix-profile/bin", "n/bin"),
    *(".npm-global/bin", ".local/share/pnpm", "Library/pnpm", "AppData/Roaming/npm", "scoop/shims"),
)
NODE_VERSIONS = (  # where version managers keep each Node
    ".nvm/versions/node/*/bin",
    ".config/nvm/versions/node/*/bin",
    ".local/share/fnm/node-versions/*/installation/bin",
    ".fnm/node-versions/*/installation/bin",
    "Library/Application Support/fnm/node-versions/*/installation/bin",
    ".local/share/mise/installs/node/*/bin",
    ".asdf/installs/nodejs/*/bin",
    ".nodenv/versions/*/bin",
)


def find_program(name: str, path: str | None = None) -> Path | None:
    """`path` stands in for PATH. A link is not followed, since a virtual environment is known by its link."""
    found = shutil.which(os.path.expanduser(name), path=search_path(path))
    return Path(os.path.abspath(found)) if found else None


def search_path(path: str | None = None) -> str:
    """PATH, then the usual places that exist. Relative entries are dropped: they would run a project's files."""
    given = (os.environ.get("PATH", "") if path is None else path).split(os.pathsep)
    home = Path(os.path.expanduser("~"))
    usual = [*_managed_nodes(home)[:1], *(home / place for place in HOME_PLACES), *map(Path, SYSTEM_PLACES)]
    if programs := os.environ.get("PROGRAMFILES"):
        usual += [Path(programs, "nodejs"), Path(programs, "Git", "cmd")]
    usual.append(Path(sys.executable).parent)  # uv and uvx come with Sutler
    return os.pathsep.join(dict.fromkeys([*filter(os.path.isabs, given), *map(str, filter(os.path.isdir, usual))]))


def _managed_nodes(home: Path) -> list[Path]:
    """nvm's default first, then the newest."""
    try:
        default = _numbers((home / ".nvm/alias/default").read_text(errors="replace"))
    except OSError:
        default = []

    def rank(folder: Path) -> tuple[bool, list[int]]:
        version = _numbers(str(folder.relative_to(home)))
        return bool(default) and version[: len(default)] == default, version

    patterns = (pattern for pattern in NODE_VERSIONS if os.path.isdir(home / pattern.partition("*")[0]))
    return sorted((folder for pattern in patterns for folder in home.glob(pattern)), key=rank, reverse=True)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]

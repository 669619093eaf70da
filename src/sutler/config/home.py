"""Where Sutler keeps things, and which folder counts as the project."""

import os
from pathlib import Path

from sutler.core.errors import Code, SutlerError
from sutler.files.text import disk_errors

SYSTEM_TREES = [
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys"),
    *("/usr/bin", "/usr/lib", "/usr/sbin", "/usr/share"),
    *("/Applications", "/Library", "/System", "/private/etc"),
]
SYSTEM_FOLDERS = [  # a folder inside one of these can be a project
    *("/home", "/media", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp", "/usr", "/usr/local"),
    *("/var", "/var/lib", "/var/log", "/var/tmp"),
    *("/Users", "/Volumes", "/private", "/private/tmp", "/private/var"),
]


def bundled_skills() -> Path:
    """In a wheel they are inside the package, and in a clone at its top."""
    package = Path(__file__).parents[1]
    return installed if (installed := package / "bundled_skills").is_dir() else package.parents[1] / "skills"


class Home:
    """The state folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = root / "config.toml"
        self.database = root / "state.db"
        self.audit = root / "audit.jsonl"
        self.details = root / "details.db"
        self.logs = root / "logs"
        self.packages = root / "packages"
        self.tools = root / "tools"
        self.primitives = root / "primitives"
        self.skills = root / "skills"
        self.locks = root / "locks"
        self.cache = root / "cache"  # can always be rebuilt
        self.outboxes = root.with_name(root.name + "-outbox")  # outside, since the agent is kept out of the state

    @classmethod
    def locate(cls) -> "Home":
        return cls(Path(os.environ.get("SUTLER_HOME") or "~/.sutler").expanduser().resolve())

    def create(self) -> None:
        failure = f"The state folder {self.root} cannot be used"
        with disk_errors(failure, "Set SUTLER_HOME to a folder that you can write."):
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.root.stat().st_mode & 0o077:
                self.root.chmod(0o700)

    def log(self, alias: str) -> Path:
        return self.logs / f"{alias}.stderr.log"

    def reconfiguring(self, alias: str) -> Path:
        """The lock of whoever changes a source's access or data spaces, in any process."""
        return self.locks / f"add-{alias}"

    def tree(self, key: str) -> Path:
        """The file of a dependency tree, which pins an install."""
        return self.root / "trees" / f"{key}.json"

    def private_home(self, space: str) -> Path:
        return self.root / "homes" / space

    def outbox(self, space: str) -> Path:
        return self.outboxes / space


def named_project(folder: Path, home: Home) -> Path:
    """The project that the owner named with `--project`."""
    if os.path.isdir(path := os.path.expanduser(folder)) and (project := project_at(Path(path), home)):
        return project
    message = f"{folder} cannot be a project: it is missing, the home folder, above it, or a system folder."
    raise SutlerError(Code.BAD_PROJECT, message, "Name the folder that the agents work in.")


def project_at(folder: Path, home: Home) -> Path | None:
    """The folder itself, unless it is the home folder, a folder above it, a system folder or Sutler's own."""
    folder = folder.resolve()
    trees = [*SYSTEM_TREES, str(home.root), *filter(None, map(os.environ.get, ("SYSTEMROOT", "PROGRAMFILES")))]
    if folder == folder.parent or Path.home().resolve().is_relative_to(folder) or str(folder) in SYSTEM_FOLDERS:
        return None
    return None if any(folder.is_relative_to(tree) for tree in trees) else folder

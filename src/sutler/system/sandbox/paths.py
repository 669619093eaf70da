"""Within a granted folder, credentials stay hidden, and files that make other programs run code stay read-only.

The rules go by name alone and ignore case, as some file systems do. They are regular expressions in the dialect that
Python and Seatbelt share, and match the end of a path; what lies beneath a match is covered too.
"""

import re
from pathlib import PurePath

NAME = "[^/]*"
GIT = r"\.git(/modules/.+|/worktrees/[^/]+)?"
HIDDEN = (
    rf"\.env{NAME}",
    rf"{NAME}\.(env|pem|key|p12|pfx|ppk|jks|keystore|kdbx|tfstate|tfstate\.backup|tfvars)",
    r"id_(rsa|dsa|ecdsa|ed25519)(_[^/.]*)?",
    r"\.(ssh|gnupg|aws|azure|kube|password-store|sutler|mozilla)",
    r"\.(netrc|npmrc|pypirc|pgpass|my\.cnf|git-credentials|htpasswd|vault-token|s3cfg|boto|dev\.vars)",
    r"\.(bash|zsh|python|psql|mysql)_history",
    r"\.?(credentials|secrets)\.(json|toml|yaml|yml)",
    rf"(client_secret|service[-_]account){NAME}\.json",
    r"\.docker/config\.json",
    r"\.(cargo|gem)/credentials",
    r"\.codex/auth\.json",
    r"\.config/(gcloud|gh|op|rclone|google-chrome|chromium)",
    r"\.local/share/keyrings",
    r"library/(keychains|cookies)",
)
PROTECTED = (
    rf"{GIT}/(hooks|config|config\.worktree|commondir)",
    r"\.(gitconfig|gitmodules|husky|githooks|pre-commit-config\.yaml)",
    r"\.(mcp\.json|claude|claude\.json|codex|cursor|gemini|kimi|kimi-code|windsurf|codeium|vscode|idea|zed)",
    r"(opencode\.jsonc?|\.opencode|claude_desktop_config\.json)",
    r"\.(bashrc|bash_profile|bash_login|bash_logout|profile|zshrc|zshenv|zprofile|zlogin)",
    r"\.config/(git|fish|autostart|systemd|opencode)",
    r"library/launchagents",
)
UNSEARCHED = ("node_modules", "site-packages", "__pycache__")  # published code, whose certificates must stay readable

HIDDEN_NAME = re.compile(f"(?:{'|'.join(HIDDEN)})(?:/|$)", re.IGNORECASE | re.DOTALL)
PROTECTED_NAME = re.compile(f"(?:{'|'.join(PROTECTED)})(?:/|$)", re.IGNORECASE | re.DOTALL)
_HIDDEN = re.compile(f"(?:^|/){HIDDEN_NAME.pattern}", HIDDEN_NAME.flags)
_PROTECTED = re.compile(rf"(?:^|/)(?:{PROTECTED_NAME.pattern}|\.git$)", PROTECTED_NAME.flags)


def is_hidden(path: PurePath | str) -> bool:
    """Whether it is, or lies in, something that holds credentials. Resolve links first."""
    return bool(_HIDDEN.search(PurePath(path).as_posix()))


def is_protected(path: PurePath | str) -> bool:
    """Whether it must not be written: it is hidden, or it is a git hook or the settings of git, a shell or a host."""
    return is_hidden(path) or bool(_PROTECTED.search(PurePath(path).as_posix()))

"""Whether a browser can be opened for the owner."""

import os
import sys


def has_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    if any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")):
        return True
    return sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ

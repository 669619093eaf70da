"""Shows a desktop notification with the system's own program. The text is passed as data, never as script source."""

import contextlib
import html
import os
import subprocess
import sys
import threading
from pathlib import Path

from sutler.process.programs import find_program

TITLE = "Sutler"
SHOW_SECONDS = 20  # for the program to end
APPLESCRIPT = f'on run argv\ndisplay notification (item 1 of argv) with title "{TITLE}"\nend run'
# Windows shows a toast only for a registered application, and PowerShell is always one.
POWERSHELL = (
    "$m = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, ContentType = WindowsRuntime];"
    "$x = $m::GetTemplateContent('ToastText02'); $t = $x.GetElementsByTagName('text');"
    f"$t.Item(0).InnerText = '{TITLE}'; $t.Item(1).InnerText = $env:SUTLER_TOAST;"
    r"$m::CreateToastNotifier('{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe')"
    ".Show([Windows.UI.Notifications.ToastNotification]::new($x))"
)


def notify(text: str) -> None:
    """It does not wait for the program, and does nothing where there is no desktop."""
    if not (command := notifier(text, sys.platform)) or not (program := find_program(command[0][0])):
        return
    (_, *arguments), variables = command
    null = subprocess.DEVNULL
    process = subprocess.Popen(
        [program, *arguments],
        env=os.environ | variables,
        stdin=null,
        stdout=null,
        stderr=null,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    threading.Thread(target=_reap, args=(process,), daemon=True).start()


def notifier(text: str, platform: str) -> tuple[list[str], dict[str, str]] | None:
    """The command that shows the text, and the variables that it needs."""
    if "SSH_CONNECTION" in os.environ:
        return None
    if platform == "darwin":
        return ["osascript", "-e", APPLESCRIPT, "--", text], {}
    if platform == "win32":
        return ["powershell", "-NoProfile", "-NonInteractive", "-Command", POWERSHELL], {"SUTLER_TOAST": text}
    if not (bus := session_bus()):
        return None
    body = html.escape(text, quote=False).replace("\\", "\\\\")  # it is read as markup, with backslash escapes
    return ["notify-send", f"--app-name={TITLE}", "--", TITLE, body], {"DBUS_SESSION_BUS_ADDRESS": bus}


def session_bus() -> str:
    """The address of the desktop's D-Bus, if there is one. Most hosts do not pass its variable on."""
    if address := os.environ.get("DBUS_SESSION_BUS_ADDRESS"):
        return address
    if sys.platform == "win32":
        return ""
    bus = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}", "bus")
    return f"unix:path={bus}" if bus.is_socket() else ""


def _reap(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(SHOW_SECONDS)
    process.kill()
    process.wait()

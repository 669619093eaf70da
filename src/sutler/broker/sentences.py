"""Each audit record as a plain sentence. `{it}` stands for what it is about, and other names for its fields."""

from sutler.core.context import Door
from sutler.core.data import Json
from sutler.guard.description import HOSTS

# By event and status, or else by event.
SENTENCES = {
    "call ok": "{it} ran",
    "call error": "{it} failed",
    "call cancelled": "{it} was cancelled",
    "call needs_approval": "{it} stopped to wait for your approval",
    "call needs_input": "{it} lacked a key or a setting",
    "add ok": "{it} was added from {origin}",
    "update ok": "{it} was brought up to date",
    "edit ok": "{it} was edited",
    "reinstall ok": "{it} was installed again",
    "remove": "{it} was removed",
    "mount": "{it} was mounted",
    "unmount": "{it} was unmounted",
    "verify ok": "{it} was checked",
    "verify error": "{it} failed its check",
    "restore ok": "{it} started",
    "restore error": "{it} did not start",
    "crash": "{it} stopped unexpectedly",
    "changed": "{it} changed the definitions of its tools",
    "request": "You were asked about {it}",
    "approve once": "You approved {it} once",
    "approve run": "You approved {it} for one run",
    "approve host": "You approved {it} for one session",
    "approve covered": "A request about {it} was closed, since rule {rule} allows it",
    "approve": "You approved {it} from now on",
    "deny": "You denied {it}",
    "spend": "Your approval of {it} was used",
    "rule": "Rule {rule} for {it} was {status}",
    "secret": "The secret {name} of {it} was {status}",
    "secret trashed": "The secret {name} of {it} went to the trash",
    "secret refused": "You refused to give {it} a key or a login",
    "login": "You logged {it} in at {issuer}",
    "login_refresh ok": "The login of {it} was renewed",
    "login_refresh": "The login of {it} could not be renewed",
    "network ok": "{it} connected to {host}:{port}",
    "network refused": "The sandbox kept {it} from {host}:{port}",
    "network": "{it} could not connect to {host}:{port}",
    "protected_path": "{it} wrote to the protected path {path}",
    "trash restored": "{it} was restored from the trash",
    "trash": "{it} was deleted from the trash",
    "write ok": "{it} was written, and passed its examples",
    "write draft": "A draft of {it} was saved",
    "trigger": "The trigger {name} was {status}",
    "token": "The token {name} was {status}",
    "skill": "The skill {skill} was saved",
    "export": "The set-up of {project} was exported",
    "clean": "Files that nothing needs were deleted",
    "console": "You logged in to the console",
}
# For work that did not end well.
WORK = {"add": "Adding", "update": "Updating", "edit": "Editing", "reinstall": "Reinstalling", "write": "Writing"}
WORK |= {"up": "Setting up"}
ENDINGS = {"needs_approval": "stopped to wait for your approval", "needs_input": "lacked a key or a setting"}
CALLERS: dict[str, str] = {
    Door.TOOL: "an agent",
    Door.MOUNT: "an agent",
    Door.NATIVE: "a host",
    Door.CLI: "the command line",
    Door.CONSOLE: "the console",
    Door.PROBE: "a check",
    Door.WRITTEN: "a written tool",
    Door.SCRIPT: "a script",
    Door.TRIGGER: "a trigger",
}


class _Fields(dict[str, object]):
    def __missing__(self, name: str) -> str:
        return "?"


def sentence_of(record: Json) -> tuple[str, str, str]:
    """The words before its subject, the subject, and the words after it, with no full stop."""
    event, status = str(record.get("event")), str(record.get("status", ""))
    if event == "verify" and record.get("verdict") == "degraded":
        status = "error"
    template = SENTENCES.get(f"{event} {status}") or SENTENCES.get(event)
    if not template and event in WORK:
        template = f"{WORK[event]} {{it}} {ENDINGS.get(status, 'failed')}"
    before, it, after = (template or "{it}: {event} {status}").partition("{it}")
    subject = record.get("capability") or record.get("alias") or record.get("identifier") or "a source"
    fields = _Fields(record | {"status": status})
    return before.format_map(fields), str(subject) if it else "", after.format_map(fields).rstrip()


def caller_of(record: Json) -> str:
    """Who made a call; empty for any other record."""
    caller = CALLERS.get(str(record.get("door")), "") if record.get("event") == "call" else ""
    if record.get("door") in (Door.TOOL, Door.MOUNT, Door.NATIVE):
        client = str(record.get("client", "")).lower()
        caller = next((title for start, title in HOSTS.items() if caller and client.startswith(start)), caller)
    kind, _, token = str(record.get("host", "")).partition("/")[0].partition(":")
    return f"{caller} with the token {token}" if caller and kind == "token" else caller

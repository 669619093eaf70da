"""Asking the owner through the host's own dialog, which the model cannot answer."""

from sutler.core.context import Ask, Consent
from sutler.core.errors import SutlerError
from sutler.core.mcp import member

CHOICES: dict[Consent, str] = {
    "once": "Allow once",
    "host": "Allow until this host disconnects",
    "always": "Always allow in this project",
    "deny": "Deny",
}
# `enumNames` is the form that hosts of every revision with elicitation can show.
_CHOICE = {"type": "string", "title": "Your answer", "enum": list(CHOICES), "enumNames": list(CHOICES.values())}
SCHEMA = {"type": "object", "properties": {"decision": _CHOICE | {"default": "once"}}, "required": ["decision"]}


async def confirm_in_host(ask: Ask, prompt: str) -> Consent | None:
    """None leaves the request waiting for `sutler approve`: hosts with nobody at them answer `cancel`."""
    try:
        answer = await ask("elicitation/create", {"message": prompt, "requestedSchema": SCHEMA}, "approval")
    except SutlerError:
        return None
    if answer.get("action") == "decline":
        return "deny"
    decision = member(answer, "content").get("decision", "once") if answer.get("action") == "accept" else None
    return next((choice for choice in CHOICES if choice == decision), None)

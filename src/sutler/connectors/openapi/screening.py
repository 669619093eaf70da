"""A document's text that is in no tool definition passes the same static checks before an agent reads it.

The guard pins and holds each operation's short definition. The rest is too large to check when a source starts, so it
is checked when it is shown, and what the checks flag is withheld.
"""

from typing import Any

from sutler.core.data import Json
from sutler.guard.checks.wording import findings_in

WITHHELD = "[withheld]"


def screened(text: str) -> str:
    return WITHHELD if findings_in(text) else text


def screened_description(shown: Json) -> Json:
    if not findings_in(shown) or (clean := _without_flagged(shown)) == shown:
        return shown
    return {**clean, "withheld": "A static check flagged text in the document. Tell the owner."}


def _without_flagged(value: Any) -> Any:
    if isinstance(value, dict):
        return {screened(key): _without_flagged(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_flagged, value))
    return screened(value) if isinstance(value, str) else value

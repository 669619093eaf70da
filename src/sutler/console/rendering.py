"""The console's templates. Every value printed is redacted, has its invisible characters shown, and is escaped."""

import json
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from sutler import __version__
from sutler.broker import schema_text
from sutler.core import wording
from sutler.core.access import Access
from sutler.core.data import mapping
from sutler.core.text import counted, summary, utc_time, visible
from sutler.guard import prompts

ROOT = "/console"
root = ContextVar("root", default=ROOT)  # under which the pages of the request's login lie

TONES = {
    **dict.fromkeys(("ok", "verified", "listed", "once", "always", "host", "added", "set", "login"), "good"),
    **dict.fromkeys(("needs_approval", "needs_input", "held", "degraded", "deprecated", "write"), "warn"),
    **dict.fromkeys(("error", "failed", "deny", "refused", "deleted"), "bad"),
}


def url(*parts: str, **query: object) -> str:
    given = urlencode({key: value for key, value in query.items() if value}, errors="replace")
    return f"{root.get()}/{'/'.join(quote(part, safe='', errors='replace') for part in parts)}{given and '?'}{given}"


def templates(redact: Callable[[Any], Any]) -> jinja2.Environment:
    def as_text(value: Any) -> Any:
        if isinstance(value, Markup):  # the output of one of our own macros
            return value
        return "" if value is None else visible(redact(str(value)))

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"url": url, "prompts": prompts, "version": __version__}
    environment.filters |= {
        "brief": lambda text, limit=160: summary(redact(str(text)), limit),
        "json": lambda value, indent=2: json.dumps(redact(value), indent=indent, ensure_ascii=False),
        "for_owner": lambda text: wording.for_console(str(text)),
        "pairs": lambda given: ", ".join(wording.pairs(redact(given))),
        "arguments": lambda schema: "\n".join(schema_text.arguments(mapping(redact(schema)))),
        "reach": lambda shown: prompts.reach(Access.from_shown(shown)),
        "tone": lambda word: TONES.get(str(word), "plain"),
        "instant": utc_time,
        "counted": counted,
        "duration": duration,
    }
    return environment


def duration(ms: object) -> str:
    if not isinstance(ms, int | float):
        return ""
    return f"{ms / 1000:,.1f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 10 else f"{ms:.1f} ms"

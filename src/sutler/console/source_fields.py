"""A source's settings and access as the fields of a form, and back. parts/source_fields.html draws the fields.

A value is text, unless it is written as a JSON list, object or string.
"""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from sutler.core.data import Json, decode
from sutler.core.errors import Code, SutlerError
from sutler.core.text import visible

Form = Mapping[str, str]

SETTING = "setting:"  # starts the name of a field that holds one setting
_MEANT_AS_JSON = re.compile(r"""\[\s*["'{\[]|\{\s*(["']|[\w-]+\s*:)""")  # unlike [::1]:80 and {name}


def settings_fields(settings: Json) -> dict[str, str]:
    """One field for each setting."""
    fields = {SETTING + name: _as_text(value) for name, value in settings.items() if value is not None}
    if fields.pop(SETTING + "args", None):
        fields["args"] = _args_as_text(settings["args"])
    return fields


def access_fields(access: Json | None) -> dict[str, str]:
    """`access` is as `Access.shown` gives it. None is the usual access, and {} is none at all."""
    if access is None:
        return {}
    network = access.get("network") or ()
    hosts = ["*"] if network is True else network
    return {
        "access": "chosen",
        "internet": "yes" * ("*" in hosts),
        "hosts": "\n".join(host for host in hosts if host != "*"),
        **{key: "\n".join(access.get(key, ())) for key in ("read", "write")},
    }


def read_settings(form: Form) -> Json:
    """An empty field gives no setting."""
    texts = {name.removeprefix(SETTING): text.strip() for name, text in form.items() if name.startswith(SETTING)}
    for line in _lines(form, "settings"):
        name, equals, text = line.partition("=")
        if not (equals and name):
            raise SutlerError(Code.BAD_ARGUMENTS, f"{line[:80]!r} is not NAME=VALUE.", "Give one setting on each line.")
        texts[name.strip()] = text.strip()
    settings = {name: _value(name, text) for name, text in texts.items() if text}
    args = _args(form.get("args", "").strip())
    return settings | ({"args": args} if args else {})


def changed_settings(form: Form, shown: Json) -> Json:
    """What the owner changed in a form that was filled with `shown`, with None for a setting that was emptied.

    An untouched field is left out, so that a number stays a number, and a masked value is not stored as its mask.
    """
    before, after = read_settings(settings_fields(shown)), read_settings(form)
    return {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}


def read_access(form: Form) -> Json | None:
    """As `capability_add` takes it; None for the usual."""
    if form.get("access") != "chosen":
        return None
    hosts = form.get("hosts", "").replace(",", " ").split() + ["*"] * bool(form.get("internet"))
    return {"read": _lines(form, "read"), "write": _lines(form, "write"), "network": hosts}


def _value(name: str, text: str) -> Any:
    if not text.startswith(("[", "{", '"')):
        return text
    try:
        return decode(text)
    except ValueError as error:
        if not _MEANT_AS_JSON.match(text):
            return text
        next = 'Write a list as ["a", "b"] and an object as {"key": "value"}. For text, put it in double quotes.'
        raise SutlerError(Code.BAD_SETTINGS, f"{name[:80]} is not valid JSON.", next) from error


def _args(text: str) -> Any:
    if text.startswith("[") and _MEANT_AS_JSON.match(text):
        return _value("The list of arguments", text)
    try:
        return shlex.split(text)
    except ValueError as error:
        message = f"The arguments cannot be read: {error}."
        raise SutlerError(Code.BAD_ARGUMENTS, message, "Check their quotes.") from error


def _as_text(value: Any) -> str:
    """JSON for all that one line of plain text would not bring back as it was."""
    if isinstance(value, str) and _fits_a_line(value) and value[:1] not in ("", "[", "{", '"'):
        return value
    text = json.dumps(value, ensure_ascii=False)
    return text if _fits_a_line(text) else json.dumps(value)


def _args_as_text(args: Any) -> str:
    line = shlex.join(map(str, args))
    return line if _fits_a_line(line) else _as_text(args)


def _fits_a_line(text: str) -> bool:
    return text == visible(text.strip(), keep="")


def _lines(form: Form, name: str) -> list[str]:
    return [line.strip() for line in form.get(name, "").splitlines() if line.strip()]

"""Reading an agent's JSON: a field of the wrong type counts as absent, and costs only itself."""

from typing import Any

from sutler.core.data import Json


def table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def tables(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(*values: Any) -> str:
    """The first that is text and not empty."""
    return next((value for value in values if isinstance(value, str) and value), "")


def strings(value: Any) -> tuple[str, ...]:
    return tuple(item for item in value if isinstance(item, str)) if isinstance(value, list) else ()

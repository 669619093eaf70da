"""An entry of the registry or the starter catalog as JSON: a brief card for search, and the details for describe."""

import msgspec

from sutler.core.data import Json
from sutler.core.entry import RUNNABLE, Entry, Package, Remote
from sutler.core.errors import Missing
from sutler.core.text import summary
from sutler.packages.entries import usable
from sutler.packages.inputs import Filled, fill, fill_url

MAX_NEEDS = 6  # in a brief card


def needs(route: Package | Remote) -> Filled:
    """What the publisher declared, which is often wrong: only an add settles it."""
    if isinstance(route, Remote):
        return fill_url(route.url, route.variables, {})[1] + fill(route.headers, {}, "header")
    return fill(route.variables, {}) + fill(route.arguments, {}, "argument")


def entry_card(entry: Entry) -> Json:
    card: Json = {"name": entry.name, "description": summary(entry.description or entry.title)}
    if entry.version:
        card["version"] = summary(entry.version, 40)
    if routes := entry.routes():
        card |= _address(routes[0])
        declared = needs(routes[0])
        wanted = {"secrets": declared.secrets, "settings": declared.missing}
        if shown := {key: [summary(n.name, 60) for n in items[:MAX_NEEDS]] for key, items in wanted.items() if items}:
            card["needs"] = shown
    else:
        kinds = " or ".join(sorted({summary(package.type, 20) for package in entry.packages}))
        card["unusable"] = f"Sutler cannot run {kinds} packages" if kinds else "it lists no package and no remote"
    if entry.status != "active":
        card["status"] = summary(entry.status, 20)
    return card


def entry_details(entry: Entry) -> Json:
    """`routes` are in the order in which an add prefers them."""
    details = {
        **entry_card(entry),
        "status": None,  # an answer has a status of its own
        "registry_status": None if entry.status == "active" else summary(entry.status, 20),
        "description": entry.description,
        "title": entry.title,
        "origin": "starter catalog" if entry.starter else "registry",
        "status_message": entry.status_message,
        "published_at": entry.published_at,
        "repository": entry.repository,
        "routes": [route_details(route) for route in entry.routes()],
        "cannot_run": [_address(package)["package"] for package in entry.packages if package.type not in RUNNABLE],
    }
    return {key: value for key, value in details.items() if value}


def _address(route: Package | Remote) -> Json:
    if isinstance(route, Package):
        return {"package": summary(f"{route.type}:{route.identifier}", 200)}
    return {"remote": summary(route.url.removeprefix("a2a:"), 200)}


def route_details(route: Package | Remote) -> Json:
    route = usable(route) if isinstance(route, Package) else route  # as an add reads it
    declared = needs(route)
    if isinstance(route, Package):
        own = {"version": route.version, "transport": route.serves.transport if route.serves else "stdio"}
        fixed = fill(route.arguments, {}, "argument").argv()
        inputs = [*route.variables, *route.arguments]
    else:
        own, fixed, inputs = {"transport": route.transport}, [], [*route.variables, *route.headers]
    about = {item.name: item for outer in inputs for item in (outer, *outer.variables)}
    required = {item.name for item in declared.missing}
    optional = [
        Missing(name, "setting", False, summary(about[name].description), about[name].choices)
        for name in dict.fromkeys(declared.known)
        if name not in required and name in about
    ]
    details = {
        **_address(route),
        **own,
        "arguments": fixed,
        "secrets": declared.secrets,
        "settings": declared.missing,
        "optional_secrets": declared.optional_secrets,
        "optional_settings": optional,
    }
    return {key: msgspec.to_builtins(value) for key, value in details.items() if value}

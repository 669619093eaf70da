"""What the add form knows of a registry or catalog entry: what would run, its settings, and its least access."""

from pathlib import Path

import msgspec

from sutler.broker.operations.planning import route_of
from sutler.connectors.identifiers import Identified
from sutler.console.catalog import Listed, listed_starter
from sutler.console.source_fields import access_fields, settings_fields
from sutler.core.data import Json
from sutler.core.entry import Entry, Package, Remote
from sutler.discovery.cards import route_details
from sutler.discovery.catalog.starters import starters


class EntryForm(msgspec.Struct, frozen=True):
    """An entry, with the one of its routes that an add would take."""

    entry: Entry
    route: Json
    version: str  # that would run here; none for a remote
    listed: Listed | None = None  # if it is the catalog's
    fields: dict[str, str] = {}  # that a new form starts with
    changes_files: bool = False  # some of its tools do, if it may write


def entry_form(entry: Entry, meant: Identified, project: Path | None) -> EntryForm:
    """Raises as an add does for an entry that cannot be run."""
    route = route_of(entry, meant)
    if isinstance(route, Package) and route.type == "mcpb":
        from sutler.packages.bundles import bundle_for_this_machine

        route = bundle_for_this_machine([one for one in entry.packages if one.type == "mcpb"])
    form = EntryForm(entry, route_details(route), _version(entry, route))
    if not entry.starter:
        return form
    starter = starters()[entry.name]
    least = starter.least_access(project)
    fields = access_fields(least.shown() if least else None) | settings_fields(starter.usual_address)
    return msgspec.structs.replace(
        form, listed=listed_starter(starter), fields=fields, changes_files=starter.files == "write"
    )


def _version(entry: Entry, route: Package | Remote) -> str:
    """An entry's own number is often not that of its package."""
    if isinstance(route, Remote):
        return ""
    if route.type == "mcpb":
        return route.version or entry.version
    return "the newest" if route.version in ("", "latest") else route.version

"""The catalog as the owner browses it: for each entry what it does, who made it, where data goes and what it needs."""

from typing import Literal
from urllib.parse import urlsplit

import msgspec

from sutler.broker.broker import Broker
from sutler.core.context import Context
from sutler.discovery.cards import needs
from sutler.discovery.catalog.libraries import Library, libraries
from sutler.discovery.catalog.starters import Starter, starters
from sutler.discovery.catalog.topics import TOPICS
from sutler.process.system_programs import PROGRAMS
from sutler.written_tools.tool import ALIAS as WRITTEN

STAYS = "Stays on this machine"
LOGINS = {"oauth": "a login", "oauth-client": "a login, with an application that you register", "key": "a key"}
LOGINS |= {"none": "no key to start"}


class Listed(msgspec.Struct, frozen=True, kw_only=True):
    """One entry of the catalog, in the owner's words."""

    identifier: str
    title: str
    kind: Literal["server", "service", "library"]
    topic: str
    description: str
    maker: str
    is_local: bool  # no data leaves this machine
    data: str  # where it goes
    needs: list[str]
    proven: str
    words: str  # more to find it by


def by_topic() -> dict[str, list[Listed]]:
    """Under each topic's title: local servers, then services, then libraries."""
    entries = [*map(listed_starter, starters().values()), *map(listed_library, libraries().values())]
    return {title: [one for one in entries if one.topic == topic] for topic, title in TOPICS.items()}


def connected(broker: Broker, context: Context) -> dict[str, str]:
    """By identifier, the alias of the source or the name of the written tool that an entry is connected as."""
    records = [stored.record for stored in broker.catalog.visible(context)]
    aliases = {key: record.alias for record in records for key in (record.origin, record.registry_name)}
    found = {name: aliases.get(name) or aliases.get(_origin(one), "") for name, one in starters().items()}
    written = {one.name for group in broker.builtins.groups(WRITTEN) for one in group.capabilities(context)}
    found |= {name: f"{WRITTEN}.{one.tool_name}" for name, one in libraries().items() if one.tool_name in written}
    return {name: alias for name, alias in found.items() if alias}


def listed_starter(starter: Starter) -> Listed:
    service, entry = starter.service, starter.entry
    declared = needs(entry.routes()[0])
    wanted = [LOGINS[service.login] if service else "a key" * bool(declared.secrets)]
    wanted += ["read access to the project" * bool(starter.files), *_programs(starter.programs)]
    wanted += [f"the setting {one.name}" for one in declared.missing]
    wanted += [f"the setting {name}, if not {value}" for name, value in starter.usual_address.items()]
    data = _where_data_goes(starter)
    return Listed(
        identifier=entry.name,
        title=starter.name,
        kind="service" if service else "server",
        topic=starter.topic,
        description=starter.description,
        maker=starter.maker + (", a third party" if service and not service.is_makers_own else ""),
        is_local=data is None,
        data=data or STAYS,
        needs=list(filter(None, wanted)),
        proven=starter.proven if starter.package else "its address was looked up; it was not run",
        words=" ".join((*starter.jobs, *starter.types, *(service.products if service else ()))),
    )


def listed_library(library: Library) -> Listed:
    made_on = f"{library.package} {library.version}".strip()
    return Listed(
        identifier=library.name,
        title=library.package,
        kind="library",
        topic=library.topic,
        description=library.description,
        maker=f"Sutler, on {made_on} ({library.licence})",
        is_local=True,
        data=STAYS,
        needs=["read access to the project"] * library.reads + _programs(library.programs),
        proven=library.proven,
        words=" ".join((*library.jobs, *library.types)),
    )


def _where_data_goes(starter: Starter) -> str | None:
    if starter.network:
        return "Can go anywhere on the internet"
    if starter.endpoint:
        return "Goes only to your database"
    places = [*starter.hosts, *["the address that you give"] * bool(starter.service and starter.service.sites)]
    if starter.remote:
        host = urlsplit(starter.remote.url).hostname
        places = [host if host and "{" not in host else "the address that you give"]
    return f"Goes to {', '.join(places)}" if places else None


def _programs(names: tuple[str, ...]) -> list[str]:
    return [f"{PROGRAMS[name].title} installed" for name in names]


def _origin(starter: Starter) -> str:
    """That of a source which was added by its package or address."""
    if starter.package:
        return f"{starter.package.type}:{starter.package.identifier}"
    return starter.remote.url if starter.remote else starter.entry.name

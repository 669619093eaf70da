"""Plans the last step of `sutler import`: a host's file gains Sutler, and loses the servers that now work in it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sutler.config.home import Home
from sutler.core.data import Json
from sutler.core.mcp import member
from sutler.hosts import registration
from sutler.hosts.desired_state import Change, changes_for, entry_for
from sutler.hosts.edits import Edit
from sutler.hosts.importing import Candidate
from sutler.hosts.known import Host
from sutler.hosts.server_lists import read_entries, read_sections


def handover(candidates: Sequence[Candidate], home: Home) -> list[Change]:
    """A host loses its entries only after it has Sutler, through which it reaches them from then on."""
    hosts = {place.host.id: place.host for candidate in candidates for place in candidate.places if place.host}
    changes = []
    for host in hosts.values():
        if registration.registration_of(host) is None:
            changes += changes_for(host, home)
            entry = entry_for(host, home)
        else:
            entry = member(dict(read_sections(host.file)).get((host.section,), {}), registration.NAME)
        its_own = [one for one in candidates if any(place.host == host for place in one.places)]
        places = [place for one in its_own for place in one.places if place.host == host]
        edits = {host.file: list(_passed_to_sutler(host, entry, its_own))}
        if (older := host.older_file) and any(place.path == older for place in places):
            edits[older] = list(_registered_in(older, host, home))
        for place in places:
            edits.setdefault(place.path, []).append(Edit("taken", place.keys, place.entry))
        changes += [Change(host, path, tuple(some)) for path, some in edits.items() if some]
    return changes


def _registered_in(file: Path, host: Host, home: Home) -> Iterator[Edit]:
    """An older version of the host reads only this file, and would be left with neither its servers nor Sutler."""
    if registration.NAME not in read_entries(file):
        yield Edit("server", (host.section, registration.NAME), entry_for(host, home))


def _passed_to_sutler(host: Host, entry: Json, candidates: Sequence[Candidate]) -> Iterator[Edit]:
    """Sutler's own entry needs the variables that these servers read, and the longest of their time limits."""
    keys, limit = (host.section, registration.NAME), host.call_limit
    longest = max(candidate.server.call_seconds for candidate in candidates)
    present = entry.get(limit.field)
    allowed = present / limit.per_second if isinstance(present, int | float) else limit.seconds
    if limit.field and longest > allowed:
        yield Edit("setting", (*keys, limit.field), round(longest * limit.per_second))
    names = dict.fromkeys(name for candidate in candidates for name in candidate.variables())
    if host.id == "codex" and (new := [name for name in names if name not in entry.get("env_vars", ())]):
        yield Edit("setting", (*keys, "env_vars"), [*entry.get("env_vars", ()), *new])
    if host.id == "gemini-cli":  # it holds back what looks like a key, unless the entry names it
        yield from (
            Edit("setting", (*keys, "env", name), f"${name}") for name in names if name not in member(entry, "env")
        )

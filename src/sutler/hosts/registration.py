"""Sutler's entry in a host, as the host would read it."""

from sutler.core.errors import SutlerError
from sutler.hosts.document import Document
from sutler.hosts.hostfile import HostFile
from sutler.hosts.known import Host
from sutler.hosts.launcher import NAME
from sutler.hosts.serverfile import Brought, server_from


def read_registration(host: Host) -> Brought | None:
    """None when there is no entry. Raises SutlerError when the host cannot use the file or the entry."""
    entry = Document(host.file, HostFile(host.file).text).get((host.section, NAME))
    if entry is None:
        return None
    try:
        if server := server_from(NAME, entry, host.file):
            return server
    except ValueError as error:
        message = f"Sutler's entry in {host.file} is unusable: {error}."
        raise SutlerError("bad_entry", message, f"Run `sutler install --client {host.id}`.") from error
    raise SutlerError("switched_off", f"Sutler is switched off in {host.file}.", f"Switch it on in {host.title}.")


def registration_of(host: Host) -> Brought | None:
    """None also when it is unusable."""
    try:
        return read_registration(host)
    except SutlerError:
        return None


def token_of(server: Brought | None) -> str:
    return server.headers.get("Authorization", "").removeprefix("Bearer ") if server else ""

"""Which addresses a grant reaches. A loopback, private or link-local one is reached only by naming host and port."""

import asyncio
import contextlib
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar
from urllib.parse import SplitResult, unquote

from sutler.core.access import endpoint, split_endpoint
from sutler.core.errors import Code, SutlerError

RESOLVE_SECONDS = 20
LOOPBACK = ("127.0.0.1", "::1")
DEFAULT_PORTS = {"http": 80, "https": 443}

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
T = TypeVar("T")

# Older Pythons count some of these as global. The last is a cloud's host agent, at an address from public space.
NEVER_PUBLIC = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "192.88.99.0/24", "3fff::/20", "168.63.129.16/32")))
GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
NAT64 = ipaddress.ip_network("64:ff9b::/96")


class AddressRefused(SutlerError):
    """A connection that no grant allows. `grant` is the entry of `access.network` that would allow it."""

    def __init__(self, host: str, port: int, grant: str, why: str = "is not granted") -> None:
        self.grant = grant
        next = f'If it is needed, add the source again with "{grant}" in `access.network`.'
        super().__init__(Code.ADDRESS_REFUSED, f"{endpoint(host, port)} {why}.", next, grant=grant)


def literal(host: str) -> Address | None:
    """The address that a host spells, also in the forms that resolvers accept (`127.1`, `0x7f000001`)."""
    host = host.strip("[]").rstrip(".")
    try:
        address = ipaddress.ip_address(host.partition("%")[0] if ":" in host else host)
    except ValueError:
        try:
            return ipaddress.IPv4Address(socket.inet_aton(host)) if host[:1].isdigit() and " " not in host else None
        except (OSError, ValueError):
            return None
    return getattr(address, "ipv4_mapped", None) or address


def is_public(ip: str) -> bool:
    address = literal(ip)
    if isinstance(address, ipaddress.IPv6Address):
        if address in NAT64:
            address = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
        elif address not in GLOBAL_UNICAST:
            return False
        else:
            address = address.sixtofour or address
    if address is None or address.is_multicast or any(address in network for network in NEVER_PUBLIC):
        return False
    return address.is_global


def canonical(host: str) -> str:
    """One spelling for each host."""
    if (address := literal(host)) is not None:
        return str(address)
    host = host.lower().rstrip(".")
    try:
        return host if host.isascii() else host.encode("idna").decode()
    except UnicodeError:
        return host


def is_localhost(host: str) -> bool:
    """Whether it is one of the usual names of this machine, which stand for each other in a grant."""
    host = canonical(host)
    return host in ("localhost", *LOOPBACK) or host.endswith(".localhost")


def names_endpoint(network: Sequence[str], host: str, port: int) -> bool:
    """Whether a `host:port` grant names exactly this."""
    return any(
        granted[1] == port
        and (canonical(granted[0]) == canonical(host) or (is_localhost(granted[0]) and is_localhost(host)))
        for granted in filter(None, map(split_endpoint, network))
    )


def names_host(network: Sequence[str], host: str) -> bool:
    """Whether a grant covers this host, provided that its address is public."""
    host = canonical(host)
    return any(
        grant == "*" or (host.endswith(canonical(grant[1:])) if grant.startswith("*.") else canonical(grant) == host)
        for grant in network
    )


def permits(network: Sequence[str], host: str, port: int, ip: str) -> bool:
    """Whether `ip`, which `host` resolved to, may be dialled."""
    return names_endpoint(network, host, port) or (is_public(ip) and names_host(network, host))


def is_private_host(host: str) -> bool:
    """Whether the name alone shows that it is not public."""
    return is_localhost(host) or (literal(host) is not None and not is_public(host))


def grant_for(host: str, port: int) -> str:
    host = canonical(host)
    return endpoint(host, port) if is_private_host(host) else host


def leaves_its_folder(path: str) -> bool:
    """Also as a server would see it that decodes the path twice, or takes backslashes for slashes."""
    return any(segment.partition(";")[0] in (".", "..") for segment in re.split(r"[/\\]", unquote(unquote(path))))


def port_of(url: SplitResult) -> int:
    """The URL's port, or its scheme's; 0 if it has neither. Raises ValueError for one that is no port."""
    return url.port or DEFAULT_PORTS.get(url.scheme, 0)


async def first_to_answer(found: Sequence[str], dial: Callable[[str], Awaitable[T]], seconds: float) -> T:
    """Dials each address in turn, until one does not raise OSError. All but the last may stay silent for `seconds`."""
    for address in found[:-1]:
        with contextlib.suppress(OSError):
            async with asyncio.timeout(seconds):
                return await dial(address)
    return await dial(found[-1])


async def resolve(network: Sequence[str], host: str, port: int) -> list[str]:
    """The addresses to dial. Raises AddressRefused, or OSError when the name does not resolve.

    A name that is not granted is never looked up, since a look-up can itself carry data out.
    """
    if not names_endpoint(network, host, port) and (is_private_host(host) or not names_host(network, host)):
        raise AddressRefused(host, port, grant_for(host, port))
    found = await _look_up(canonical(host), port)
    if permitted := [ip for ip in found if permits(network, host, port, ip)]:
        return permitted
    raise AddressRefused(host, port, endpoint(canonical(host), port), f"is a private address ({found[0]})")


async def _look_up(host: str, port: int) -> list[str]:
    if literal(host) is not None:
        return [host]
    if is_localhost(host):
        return list(LOOPBACK)
    try:
        async with asyncio.timeout(RESOLVE_SECONDS):
            answers = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except ValueError as error:
        raise socket.gaierror(socket.EAI_NONAME, f"{host[:100]!r} is not a host name") from error
    return list(dict.fromkeys(str(answer[4][0]) for answer in answers))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])

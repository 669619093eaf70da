"""`Access`: the folders and network hosts that a source may reach."""

import msgspec

from sutler.core.data import Json


class Access(msgspec.Struct, frozen=True):
    """Folders are absolute and resolved.

    In `network`, "*" is the public internet. A bare host, or `*.example.com`, is that host on any port for as long
    as it resolves to a public address. Only `host:port` (`[::1]:80` for IPv6) can be a loopback or private address.
    """

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: tuple[str, ...] = ()
    sandbox: bool = True

    @property
    def folders(self) -> tuple[str, ...]:
        return self.read + self.write

    @property
    def endpoints(self) -> tuple[str, ...]:
        """The `host:port` grants."""
        return tuple(host for host in self.network if split_endpoint(host))

    def __or__(self, other: "Access") -> "Access":
        return Access(
            tuple(sorted({*self.read, *other.read})),
            tuple(sorted({*self.write, *other.write})),
            tuple(sorted({*self.network, *other.network})),
            self.sandbox and other.sandbox,
        )

    def shown(self) -> Json:
        """As `capability_add` takes it."""
        network = True if self.network == ("*",) else list(self.network)
        given = {"read": list(self.read), "write": list(self.write), "network": network}
        return {key: value for key, value in given.items() if value} | ({} if self.sandbox else {"sandbox": False})

    @classmethod
    def from_shown(cls, shown: Json) -> "Access":
        """Of Sutler's own answer. It checks nothing, so an agent's `access` goes through `parse_access`."""
        read, write = (tuple(shown.get(key) or ()) for key in ("read", "write"))
        network = ("*",) if shown.get("network") is True else tuple(shown.get("network") or ())
        return cls(read, write, network, shown.get("sandbox", True))


NO_ACCESS = Access()
INTERNET = Access(network=("*",))


def split_endpoint(grant: str) -> tuple[str, int] | None:
    """The host and port of a `host:port` grant; None for any other."""
    host, colon, port = grant.rpartition(":")
    if not colon or not port.isascii() or not port.isdigit() or (":" in host and not host.startswith("[")):
        return None
    return host.strip("[]"), int(port)


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

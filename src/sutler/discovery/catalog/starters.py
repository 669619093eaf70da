"""The servers that ship with Sutler as `sutler.starter/NAME`, each at a version that ran."""

import contextlib
import functools
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from sutler.core.access import Access, endpoint
from sutler.core.data import Json
from sutler.core.entry import Entry, Input, LoginHabits, Package, Remote, Repairs
from sutler.core.errors import Code, SutlerError
from sutler.discovery.registry.records import STARTER_NAMESPACE
from sutler.guard.policy import is_under
from sutler.net.addresses import port_of
from sutler.packages.inputs import PLACEHOLDER, fill

COLLECTION = "(starter)"
FOLDERS = [Path(__file__).with_name("servers"), Path(__file__).with_name("services")]


class Proof(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A real use, in a project that holds the samples of scripts/catalog/samples.py.

    In any text, `{PROJECT}` is that project, and `{SITE}` the address of a web server for it.
    """

    calls: tuple[tuple[str, Json], ...] = ()  # each tool with its arguments; with none, the tools are only listed
    settings: Json = {}
    secrets: dict[str, str] = {}  # for a service's key that must have a certain form; any other is a dummy
    starts_online: bool = False  # it cannot start without its service, so it must only ask for one of its hosts
    database: str = ""  # one of scripts/catalog/databases.py, which then listens on `{PORT}`
    writes: bool = False  # the calls change a file that exists; otherwise they get read access alone
    files: dict[str, str] = {}  # more input files, with their text
    says: str = ""  # what the last result must contain
    makes: dict[str, str] = {}  # files that must then be in the project, each with what its description must contain


class Service(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The named product that a server reaches."""

    products: tuple[str, ...]  # as people write them
    is_makers_own: bool  # if not, it is the one that most people use
    login: Literal["oauth", "oauth-client", "key", "none"]  # for oauth-client, the owner registers an application
    sources: tuple[str, ...]  # where its address can be checked: two places, or one that only its maker controls
    key_page: str = ""  # where the key or the application is made: an address, or a place in the product
    sites: tuple[str, ...] = ()  # what a package reaches besides its hosts: a URL or HOST:PORT, with {SETTING} in it
    openapi: str = ""  # the path of the OpenAPI document on a self-hosted instance
    habits: LoginHabits = LoginHabits()  # of the login at its remote's address

    @property
    def login_help(self) -> str:
        if self.login == "oauth-client":
            return f"Register an application of your own, and log in with --client-id. See {self.key_page}"
        return self.key_page and f"To make the key, see {self.key_page}"

    def explained(self, inputs: tuple[Input, ...]) -> tuple[Input, ...]:
        """Each secret says where it is made, so that every answer that asks for it does."""
        return tuple(
            replace(one, description=f"{one.description} {self.login_help}".strip()) if one.secret else one
            for one in inputs
        )


class Starter(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One file of the catalog: a server, the jobs that it does, and the least access that they need."""

    name: str  # of the file
    description: str
    topic: str  # a key of topics.py
    maker: str
    jobs: tuple[str, ...]  # each an action and a kind of thing, as someone would ask for it
    types: tuple[str, ...] = ()  # the suffixes of the files that it handles
    licence: str = ""  # of a package
    version: str = ""
    package: Package | None = None
    repairs: Repairs | None = None  # that the package needs; its proof fails if an add still has to find one
    remote: Remote | None = None
    service: Service | None = None
    files: Literal["", "read", "write"] = ""  # the most that it does in the project
    in_place: bool = False  # it changes a file where it is, and cannot make a new one
    network: bool = False  # whether it needs the whole public internet
    hosts: tuple[str, ...] = ()  # or else the only ones that it may reach, so that its key can go nowhere else
    endpoint: str = ""  # where the database or other local service that it talks to usually listens
    programs: tuple[str, ...] = ()  # that must be installed, by their names in process/system_programs.py
    serial: Literal["", "writes", "all"] = ""  # which of its calls lose a write if they overlap, in any process
    proof: Proof = Proof()

    @property
    def entry(self) -> Entry:
        package, remote, service = self.package, self.remote, self.service
        if package and service:
            arguments, variables = service.explained(package.arguments), service.explained(package.variables)
            package = replace(package, arguments=arguments, variables=variables)
        if remote and service:
            remote = replace(remote, headers=service.explained(remote.headers), login_help=service.login_help)
        packages = (replace(package, version=self.version, repairs=self.repairs),) if package else ()
        remotes = (remote,) if remote else ()
        name = f"{STARTER_NAMESPACE}/{self.name}"
        return Entry(name, self.version, self.description, packages=packages, remotes=remotes, starter=True)

    def least_access(self, project: Path | None) -> Access | None:
        """For its jobs, short of changing a file. None for a service, which an add holds to its hosts."""
        if self.service:
            return None
        network = ("*",) * self.network + self.hosts + ((self.endpoint,) if self.endpoint else ())
        return Access(read=(str(project),) if self.files and project else (), network=network)

    def reach(self, settings: Json) -> list[str]:
        """All that a service's package needs of the network: its hosts, and the sites that `settings` name."""
        assert self.package and self.service
        values = fill(self.package.variables, settings).mapping()
        named = [site for site in self.service.sites if set(PLACEHOLDER.findall(site)) <= values.keys()]
        return [*self.hosts, *(_endpoint_of(site.format_map(values), site) for site in named)]

    @property
    def usual_address(self) -> dict[str, str]:
        """The defaults of the settings that say where a service's package finds it."""
        names = PLACEHOLDER.findall(" ".join(self.service.sites)) if self.service else []
        defaults = fill(self.package.variables, {}).mapping() if self.package else {}
        return {name: defaults[name] for name in names if name in defaults}

    @property
    def proven(self) -> str:
        if not self.package:
            return "not run"
        if self.proof.starts_online:
            return "runs until it needs its service"
        return "a real call was checked" if self.proof.calls else "starts and lists its tools"


def _endpoint_of(address: str, template: str) -> str:
    """With its port, since a company's own instance often has a private address."""
    with contextlib.suppress(ValueError):
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.hostname and (port := port_of(url)):
            return endpoint(url.hostname, port)
    names = " and ".join(PLACEHOLDER.findall(template))
    next = "Give a URL with its https://, or else a host and a port."
    raise SutlerError(Code.BAD_SETTINGS, f"No host and port can be read from {names}.", next)


@functools.cache
def starters(mentioning: str = "") -> dict[str, Starter]:
    """By full name. Reading them all takes a tenth of a second, so a caller can name a text that the file must hold."""
    found = {}
    for path in sorted(path for folder in FOLDERS for path in folder.glob("*.toml")):
        if mentioning in (text := path.read_text("utf-8")):
            fields = msgspec.toml.decode(text)
            found[f"{STARTER_NAMESPACE}/{path.stem}"] = msgspec.convert(fields | {"name": path.stem}, Starter)
    return found


def login_habits(url: str) -> LoginHabits:
    """Those of the entry whose address this is, or lies beneath. No name or setting of a source can claim them."""
    for starter in starters("[service.habits]").values():
        if starter.remote and starter.service and is_under(url, starter.remote.url):
            return starter.service.habits
    return LoginHabits()

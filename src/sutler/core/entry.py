"""A registry entry, parsed once: what it would run and what it needs."""

import msgspec


class Input(msgspec.Struct, frozen=True, omit_defaults=True):
    """A variable, argument or header. `name` is a positional argument's `valueHint`."""

    name: str = ""
    positional: bool = False
    value: str | None = None  # fixed by the publisher; each {x} is filled from `variables`
    default: str | None = None
    description: str = ""
    required: bool = False
    secret: bool = False
    repeated: bool = False
    format: str = "string"
    choices: tuple[str, ...] = ()
    variables: tuple["Input", ...] = ()


class Remote(msgspec.Struct, frozen=True, omit_defaults=True):
    """An address at which a server answers."""

    transport: str  # streamable-http or sse
    url: str
    headers: tuple[Input, ...] = ()
    variables: tuple[Input, ...] = ()
    login_help: str = ""  # where its key or OAuth client is made; only the starter catalog has it


class LoginHabits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a provider's OAuth login is known to differ from the standard. Only the starter catalog has these."""

    issuers: tuple[str, ...] = ()  # that its metadata claims, in place of the one that it was asked for
    parameters: dict[str, str] = {}  # that its authorization request needs


class Repairs(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a package is known to need, so that its first start works. Each presets that field of its `LaunchRecipe`."""

    python: str = ""
    before: str = ""
    extras: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()
    program: str = ""
    awaited: bool = False
    survive: bool = False


class Package(msgspec.Struct, frozen=True, omit_defaults=True):
    """A package that runs a server, and what it is started with."""

    type: str  # npm, pypi, mcpb, oci ...
    identifier: str
    version: str = ""
    serves: Remote | None = None  # where it listens once started; None for stdio
    runtime_arguments: tuple[Input, ...] = ()
    arguments: tuple[Input, ...] = ()
    variables: tuple[Input, ...] = ()
    sha256: str = ""
    pins: tuple[str, ...] = ()  # further requirements; only the starter catalog has them
    repairs: Repairs | None = None  # likewise


RUNNABLE = ("npm", "pypi", "mcpb")


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One server as the registry or the starter catalog lists it."""

    name: str
    version: str
    description: str = ""
    title: str = ""
    status: str = "active"  # active, deprecated or deleted
    status_message: str = ""
    published_at: str = ""
    updated_at: str = ""
    repository: str = ""
    packages: tuple[Package, ...] = ()
    remotes: tuple[Remote, ...] = ()
    starter: bool = False  # from the catalog that ships with Sutler, not from the registry

    def routes(self) -> list[Package | Remote]:
        """The ways to use it that Sutler can run, the best first."""
        packages = [package for package in self.packages if package.type in RUNNABLE]
        packages.sort(key=lambda package: (package.serves is not None, package.type == "mcpb"))
        remotes = sorted(self.remotes, key=lambda remote: remote.transport == "sse")
        stdio = [package for package in packages if not package.serves]
        return [*stdio, *remotes, *packages[len(stdio) :]]

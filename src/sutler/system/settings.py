"""The owner's settings: config.toml, overridden by SUTLER_<NAME> variables. A bad one costs only itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sutler.core.data import Json, decode
from sutler.core.errors import SutlerError, not_found
from sutler.system.files import read_text

Seconds = Annotated[float, msgspec.Meta(gt=0)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The docstrings become docs/reference/settings.md. A table's content is checked by the room that uses it."""

    autonomy: Literal["ask", "sandboxed", "full"] = "sandboxed"
    """What needs the owner. See [approvals](../approvals.md)."""
    approve_in_host: bool | None = None
    """Whether the host's own dialog may ask the owner. Unset, it may, except under `autonomy = "ask"`."""
    rules: list[Json] = []
    """Standing permissions for [unattended set-ups](../approvals.md#unattended-set-ups)."""
    sandbox: Literal["auto", "bubblewrap", "landlock", "seatbelt", "none"] = "auto"
    """The [back end](../security.md#back-ends); `auto` takes the best that passes its self-test."""
    sandbox_memory_mb: Count = 4096
    """The memory of one confined source."""
    sandbox_processes: Count = 512
    """The processes of one confined source."""
    secret_store: Literal["auto", "keyring", "file"] = "auto"
    """Where [secrets](../approvals.md#secrets) are kept; `auto` is the keyring where there is one."""
    secrets: list[Json] = []
    """References to secrets, for [unattended set-ups](../approvals.md#unattended-set-ups)."""

    mount: Literal["auto", "always", "never"] = "auto"
    """Which hosts get an added source as [native tools](../using.md#mounting)."""
    mount_limit: Count = 30
    """How many tools are mounted, besides those that the owner mounts."""
    mount_timeout: Seconds = 90
    """Seconds for a source to start, and again to list its tools."""
    call_timeout: Seconds = 300
    """Seconds for a call. Progress restarts the clock, and a question to the user stops it."""
    idle_timeout: Seconds = 600
    """Seconds without a call after which a source is stopped."""
    max_result_chars: Count = 40_000
    """A longer result becomes a [preview and a handle](../using.md#results); 0 never cuts."""
    env_passthrough: list[str] | dict[str, list[str]] = []
    """More variables for children, by name or pattern (`AWS_*`); as a table, by alias, with `"*"` for all."""

    registry_url: str = "https://registry.modelcontextprotocol.io"
    """Any registry with the official one's API; empty turns it off."""
    embedding_model: str = "auto"
    """`auto` fetches the [search model](../search.md#the-model) on first need. Or `off`, or a folder that holds it."""
    agent_cards: list[str] = []
    """URLs of [A2A agents](../agents.md) that appear in search before they are added."""
    read_base_urls: dict[str, str] = {}
    """Alias → the base URL that its reads may reach. It overrides any [document](../openapi.md#the-destination)."""

    relay_proxy: str = ""
    """A proxy for the [download relay](../primitives.md#the-relay)."""
    relay_host: str = ""
    """Or an SSH host to tunnel through."""
    relay_user: str = ""
    """The account on that host."""
    relay_key_file: str = ""
    """Its private key."""
    max_download_mb: Count = 2048
    """The size cap of `http.download`; 0 is none."""
    cos: Json = {}
    """Tencent COS, for [`cos.put`](../primitives.md#services)."""
    gitea: Json = {}
    """For [`gitea.api`](../primitives.md#services)."""
    notion: Json = {}
    """For [`notion.api`](../primitives.md#services)."""
    providers: dict[str, Json] = {}
    """[Model providers](../models.md#providers), by id."""
    default_model: str = ""
    """The model that `llm.chat` uses when a call names none."""

    skill_budget: Count = 600
    """Tokens for the [skills](../skills.md#the-budget) of one phase."""
    learn: bool = True
    """Whether [recipes](../skills.md#recipes) are learned from calls."""
    plugins: list[str] = []
    """The [plugins](../extending.md) to load, by name."""
    triggers: list[Json] = []
    """The owner's [triggers](../events.md), for unattended set-ups."""
    webhook_listener: str = ""
    """`[HOST:]PORT` on which to take [webhooks](../events.md#sources)."""
    requests_per_token: Annotated[int, msgspec.Meta(gt=0)] = 64
    """Open requests of one token, past which the [resident Sutler](../resident.md) answers 429."""

    problems: tuple[str, ...] = ()  # not a setting: what was wrong with those that were read

    @property
    def asks_in_host(self) -> bool:
        return self.autonomy != "ask" if self.approve_in_host is None else self.approve_in_host

    def passthrough(self, alias: str) -> list[str]:
        names = self.env_passthrough
        return names if isinstance(names, list) else [*names.get("*", ()), *names.get(alias, ())]


NAMES = tuple(name for name in Settings.__struct_fields__ if name != "problems")


def load_settings(path: Path, environ: Mapping[str, str]) -> Settings:
    """What cannot be read keeps its default, except that `autonomy` then falls to "ask": a typo must not widen it."""
    values: Json = {}
    problems: list[str] = []

    def take(name: str, value: Any, where: str) -> None:
        try:
            values[name] = _convert(name, value)
        except (msgspec.ValidationError, UnicodeError) as error:
            kept = "It is ignored."
            if name == "autonomy":
                values[name], kept = "ask", 'It is "ask" until then: use "ask", "sandboxed" or "full".'
            problems.append(f"{where}: bad {name}: {str(error).replace(f' - at `$.{name}`', '')}. {kept}")

    try:
        written = _read(path)
    except SutlerError as error:
        written = {"autonomy": "ask"}
        problems.append(f'{error.message} Until it is fixed, the defaults apply, with autonomy = "ask".')
    for key, value in written.items():
        if (name := key.lower().replace("-", "_")) in NAMES:
            take(name, value, str(path))
        else:
            unknown = not_found("setting", key, NAMES, "It is ignored.")
            problems.append(f"{path}: {unknown.message} {unknown.next}")
    for name in NAMES:
        if (text := environ.get(variable := f"SUTLER_{name.upper()}")) is not None:
            take(name, _from_text(name, text), variable)
    return Settings(**values, problems=tuple(problems))


def _read(path: Path) -> Json:
    if not path.exists():
        return {}
    import tomllib

    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise SutlerError("bad_file", f"{path} is not valid TOML: {error}.", "Correct it.") from error


def _convert(name: str, value: Any) -> Any:
    if name in ("autonomy", "mount", "sandbox", "secret_store") and isinstance(value, str):
        value = value.strip().lower()
    return getattr(msgspec.convert({name: value}, Settings, strict=False), name)


def _from_text(name: str, text: str) -> Any:
    """Tables and lists are JSON; a list of names may also be separated by commas."""
    if not isinstance(getattr(Settings(), name), list | dict):
        return text
    try:
        return decode(text)
    except ValueError:
        return [word.strip() for word in text.split(",") if word.strip()]

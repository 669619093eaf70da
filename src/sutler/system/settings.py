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
    """Each is described in docs/settings.md. A table's content is checked by the room that uses it."""

    autonomy: Literal["ask", "sandboxed", "full"] = "sandboxed"
    approve_in_host: bool | None = None  # None: true, except under autonomy = "ask"
    rules: list[Json] = []
    sandbox: Literal["auto", "bubblewrap", "landlock", "seatbelt", "none"] = "auto"
    sandbox_memory_mb: Count = 4096
    sandbox_processes: Count = 512
    secret_store: Literal["auto", "keyring", "file"] = "auto"
    secrets: list[Json] = []

    mount: Literal["auto", "always", "never"] = "auto"
    mount_limit: Count = 30
    mount_timeout: Seconds = 90
    call_timeout: Seconds = 300
    idle_timeout: Seconds = 600
    max_result_chars: Count = 40_000
    env_passthrough: list[str] | dict[str, list[str]] = []  # as a table: by alias, with "*" for all

    registry_url: str = "https://registry.modelcontextprotocol.io"
    embedding_model: str = "auto"  # "auto", "off", or a folder
    agent_cards: list[str] = []
    read_base_urls: dict[str, str] = {}

    relay_proxy: str = ""
    relay_host: str = ""
    relay_user: str = ""
    relay_key_file: str = ""
    max_download_mb: Count = 2048
    cos: Json = {}
    gitea: Json = {}
    notion: Json = {}
    providers: dict[str, Json] = {}
    default_model: str = ""

    skill_budget: Count = 600
    learn: bool = True
    plugins: list[str] = []
    triggers: list[Json] = []
    webhook_listener: str = ""
    requests_per_token: Annotated[int, msgspec.Meta(gt=0)] = 64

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
        except msgspec.ValidationError as error:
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
    except (tomllib.TOMLDecodeError, RecursionError) as error:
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

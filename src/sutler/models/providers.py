"""Looks up model providers by id. One that is set up wrongly fails alone, and no other is used in its place."""

import re
from collections.abc import Sequence

from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.providers import Provider
from sutler.core.source import unavailable
from sutler.models.service import ProviderConfig, misconfigured, parse_config
from sutler.models.vendors import KINDS
from sutler.runtime import Runtime

SET_UP = (
    'The owner must add a provider to config.toml, such as [providers.ollama] with model = "llama3.2", '
    "and restart Sutler. See docs/models.md."
)
_ID = re.compile(r"[\w.-]{1,64}")


class Models:
    """The configured providers and those of plugins."""

    def __init__(self, runtime: Runtime, extra: Sequence[Provider] = ()) -> None:
        self._default = runtime.settings.default_model.strip()
        self._providers: dict[str, Provider | SutlerError] = {}
        self._allow_system: set[str] = set()
        plugged = {provider.info.id for provider in extra}
        for id, table in runtime.settings.providers.items():
            try:
                config = parse_config(id, table)
                if config.allow_system:
                    self._allow_system.add(id)
                if not (id in plugged and table.keys() <= {"allow_system"}):
                    self._add(id, _built_in(id, config, runtime))
            except SutlerError as error:
                if line := runtime.settings.line_of(("providers", id), error.message):
                    error.next += f" See line {line}."
                self._add(id, error)
        for provider in extra:
            self._add(provider.info.id, provider)

    @property
    def problems(self) -> list[str]:
        return [f"{error.message} {error.next}" for error in self._providers.values() if isinstance(error, SutlerError)]

    def setup_hint(self) -> str | None:
        problems = self.problems
        return None if len(problems) < len(self._providers) else " ".join(problems) or SET_UP

    def allows_system(self, id: str) -> bool:
        return id in self._allow_system

    def named(self, id: str | None) -> list[str]:
        """That provider's id, or all of them."""
        if not self._providers:
            raise unavailable("A model provider", SET_UP)
        if id and id not in self._providers:
            raise not_found("provider", id, self._providers, f"There are: {', '.join(self._providers)}.")
        return [id] if id else list(self._providers)

    def get(self, id: str) -> Provider:
        found = self._providers[self.named(id)[0]]
        if isinstance(found, SutlerError):
            raise SutlerError(found.code, found.message, found.next)
        return found

    def for_chat(self, id: str = "", model: str = "") -> tuple[Provider, str]:
        """The model is empty when neither the caller nor the owner named one."""
        id, model = self._split(id, model)
        usual_id, usual_model = self._usual()
        provider = self.get(id or self._provider_of(model, usual_id))
        return provider, model or (provider.info.id == usual_id and usual_model) or provider.info.default_model

    def for_embedding(self, id: str = "", model: str = "") -> tuple[Provider, str]:
        id, model = self._split(id, model)
        usual_id, _ = self._usual()
        embedding = {each.info.id: each.info.embedding_model for each in self._usable()}
        owners = [owner for owner, name in embedding.items() if name and model in ("", name)]
        provider = self.get(id or (owners[0] if owners and usual_id not in owners else usual_id))
        return provider, model or provider.info.embedding_model

    async def close(self) -> None:
        for provider in self._usable():
            await provider.close()

    def _usable(self) -> list[Provider]:
        return [each for each in self._providers.values() if not isinstance(each, SutlerError)]

    def _usual(self) -> tuple[str, str]:
        id, model = self._split("", self._default)
        return id or self._provider_of(model, self.named(None)[0]), model

    def _provider_of(self, model: str, usual_id: str) -> str:
        owners = [each.info.id for each in self._usable() if model and each.info.default_model == model]
        return owners[0] if owners and usual_id not in owners else usual_id

    def _split(self, id: str, model: str) -> tuple[str, str]:
        """`ID:MODEL`, or an id alone. Any other colon belongs to the model's name, as in llama3.2:3b."""
        prefix, colon, rest = model.partition(":")
        is_prefixed = prefix in self._providers and (not id or (id == prefix and colon))
        return (prefix, rest) if is_prefixed else (id, model)

    def _add(self, id: str, provider: Provider | SutlerError) -> None:
        if id in self._providers:
            message = f"Two providers have the id {id!r}, so neither is used."
            provider = SutlerError(Code.DUPLICATE_PROVIDER, message, "The owner must rename or remove one of them.")
        elif not _ID.fullmatch(id):
            provider = misconfigured(id, "An id is made of letters, digits, dots and dashes.")
        self._providers[id] = provider


def _built_in(id: str, config: ProviderConfig, runtime: Runtime) -> Provider:
    kind = (config.kind or id.lower()).replace("_", "-").removesuffix("-compatible")
    if kind not in KINDS:
        raise misconfigured(id, f"`kind` must be one of {', '.join(KINDS)}.")
    return KINDS[kind](id, config, runtime)

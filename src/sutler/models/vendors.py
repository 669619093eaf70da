"""The four built-in kinds of provider: for each, its address, its key's header, and its lists and embeddings."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError
from sutler.core.providers import ChatReply, ChatRequest
from sutler.models.failures import failure
from sutler.models.service import MAX_PAGES, NO_KEY, EmbeddingService, Service

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI
    from pydantic_ai.models import Model

ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}  # the one that compatible servers speak too
ALWAYS_FITS = 2000  # bytes: a token has at least one, and Gemini's embedding models take 2,048 tokens or more


class OpenAiCompatible(EmbeddingService):
    """OpenAI, or any service with its API."""

    description = "An OpenAI-compatible service"
    default_url = "https://api.openai.com/v1"
    api_paths = ("/chat/completions",)
    library = "openai"
    _is_identified = False
    _ollama: "Ollama | None" = None

    async def stream(self, request: ChatRequest, on_text: Callable[[str], None] | None) -> ChatReply:
        ollama = await self._as_ollama()
        return await (ollama.stream if ollama else super().stream)(request, on_text)

    async def embed(self, model: str, texts: Sequence[str]) -> list[list[float]]:
        ollama = await self._as_ollama()
        return await (ollama.embed if ollama else super().embed)(model, texts)

    async def close(self) -> None:
        await super().close()
        if self._ollama:
            await self._ollama.close()

    async def _as_ollama(self) -> "Ollama | None":
        """The same service by Ollama's own API, if that is what answers there. Its `/v1` cuts a long text silently."""
        if not self._is_identified and self.info.address != self.default_url:
            greeting = await self.http.greeting(self.info.address.removesuffix("/v1") + "/")
            if greeting == b"Ollama is running" and not self._ollama:
                self._ollama = Ollama(self.info.id, self._config, self._runtime)
            self._is_identified = greeting is not None
        return self._ollama

    def model_for(self, name: str, client: "httpx2.AsyncClient") -> "Model":
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.profiles.openai import OpenAIModelProfile
        from pydantic_ai.providers.openai import OpenAIProvider

        # OpenAI's own newer models refuse `max_tokens`, and many other servers know nothing else.
        is_openai = self.info.address == self.default_url or bool(re.match(r"o\d|gpt-[5-9]", name))
        profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=is_openai)
        provider = OpenAIProvider(openai_client=_openai_client(self.info.address, client))
        return OpenAIChatModel(name, provider=provider, profile=profile)

    async def models(self) -> list[str]:
        listed = await self.http.ask("/models")
        with self.expecting("a list of models"):
            return [str(model["id"]) for model in (listed if isinstance(listed, list) else listed["data"] or ())]

    async def health(self) -> None:
        """Some servers list their models to anyone. They check the key of any request for a chat, even of a GET."""
        await super().health()
        try:
            if self.info.address != self.default_url:
                await self.http.ask("/chat/completions")
        except SutlerError as error:
            if error.details.get("http_status") == 401:
                raise

    async def embed_some(self, model: str, texts: Sequence[str]) -> Any:
        reply = await self.http.ask("/embeddings", {"model": model, "input": texts})
        return [item["embedding"] for item in sorted(reply["data"], key=lambda item: item.get("index", 0))]


class Ollama(EmbeddingService):
    """An Ollama server."""

    description = "Ollama"
    default_url = "http://127.0.0.1:11434"
    hosted = False
    api_paths = ("/v1", "/api")
    library = "openai"

    def model_for(self, name: str, client: "httpx2.AsyncClient") -> "Model":
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.ollama import OllamaProvider

        from sutler.models.ollama_chat import OllamaChat
        from sutler.net.client import owner_client

        translating = owner_client(transport=OllamaChat(client, f"{self.info.address}/api/chat"))
        provider = OllamaProvider(openai_client=_openai_client(self.info.address, translating))
        return OpenAIChatModel(name, provider=provider)

    async def models(self) -> list[str]:
        listed = await self.http.ask("/api/tags")
        with self.expecting("a list of models"):
            return [str(model["name"]) for model in listed["models"] or ()]

    async def embed_some(self, model: str, texts: Sequence[str]) -> Any:
        asked = {"model": model, "input": texts, "truncate": False}  # or a long text gets the vector of its start
        return (await self.http.ask("/api/embed", asked))["embeddings"]


class Anthropic(Service):
    """Anthropic's API."""

    description = "Anthropic, or a service with its Messages API"
    default_url = "https://api.anthropic.com"
    api_paths = ("/v1/messages", "/v1")
    library = "anthropic"

    def key_headers(self, key: str) -> dict[str, str]:
        return ANTHROPIC_VERSION | ({"x-api-key": key} if key else {})

    def model_for(self, name: str, client: "httpx2.AsyncClient") -> "Model":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        library = AsyncAnthropic(
            api_key=NO_KEY,
            base_url=self.info.address,
            http_client=client,
            max_retries=0,
            default_headers=ANTHROPIC_VERSION,
        )
        _ = library.beta.messages
        # The service decides whether it takes a schema: the library knows only Anthropic's own models.
        provider = AnthropicProvider(anthropic_client=library)
        return AnthropicModel(name, provider=provider, profile={"supports_json_schema_output": True})

    async def models(self) -> list[str]:
        names: list[str] = []
        after: Json = {}
        for _ in range(MAX_PAGES):
            page = await self.http.ask("/v1/models", limit=1000, **after)
            with self.expecting("a list of models"):
                names += [str(model["id"]) for model in page["data"]]
                if not page.get("has_more"):
                    break
                after = {"after_id": page["last_id"]}
        return names


class Gemini(EmbeddingService):
    """Google's Gemini API."""

    description = "Google's Gemini API"
    default_url = "https://generativelanguage.googleapis.com"
    api_paths = ("/v1beta",)
    library = "google.genai"

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def model_for(self, name: str, client: "httpx2.AsyncClient") -> "Model":
        from google.genai.client import Client, DebugConfig
        from google.genai.types import HttpOptions
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        options = HttpOptions(
            base_url=self.info.address,
            api_version="v1beta",
            httpx_async_client=client,
            timeout=int(self._runtime.settings.call_timeout * 1000),
        )
        live = DebugConfig(client_mode=None)  # a variable could otherwise have it record or replay
        library = Client(vertexai=False, api_key=NO_KEY, http_options=options, debug_config=live)
        return GoogleModel(_gemini_name(name), provider=GoogleProvider(client=library))

    async def models(self) -> list[str]:
        names: list[str] = []
        after: Json = {}
        for _ in range(MAX_PAGES):
            page = await self.http.ask("/v1beta/models", pageSize=1000, **after)
            with self.expecting("a list of models"):
                names += [model["name"].removeprefix("models/") for model in (page["models"] if page else ())]
                if not page.get("nextPageToken"):
                    break
                after = {"pageToken": page["nextPageToken"]}
        return names

    async def embed_some(self, model: str, texts: Sequence[str]) -> Any:
        name = f"models/{_gemini_name(model)}"
        await self._check_lengths(name, [text for text in texts if len(text.encode(errors="replace")) > ALWAYS_FITS])
        requests = [{"model": name, "content": {"parts": [{"text": text}]}} for text in texts]
        reply = await self.http.ask(f"/v1beta/{name}:batchEmbedContents", {"requests": requests})
        return [item["values"] for item in reply["embeddings"]]

    async def _check_lengths(self, name: str, texts: list[str]) -> None:
        """This API cannot be told to refuse a long text, and does not say when it has embedded only the start."""
        limit = (await self.http.ask(f"/v1beta/{name}"))["inputTokenLimit"] if texts else 0
        for text in texts:
            counted = await self.http.ask(f"/v1beta/{name}:countTokens", {"contents": [{"parts": [{"text": text}]}]})
            if (tokens := counted["totalTokens"]) > limit:
                raise failure(
                    Code.CONTEXT_TOO_LONG, self.info, f"embeds at most {limit} tokens, and a text has {tokens}"
                )


KINDS: dict[str, type[Service]] = {
    "openai": OpenAiCompatible,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "ollama": Ollama,
}


def _openai_client(base_url: str, client: "httpx2.AsyncClient") -> "AsyncOpenAI":
    from openai import AsyncOpenAI

    library = AsyncOpenAI(api_key=NO_KEY, base_url=base_url, http_client=client, max_retries=0)
    _ = library.chat.completions
    return library


def _gemini_name(model: str) -> str:
    """The name goes into a path, where it must not lead the owner's key to another operation."""
    name = model.removeprefix("models/")
    if quote(name, safe="") != name or ".." in name:
        raise SutlerError(Code.BAD_REQUEST, f"{model!r} is not the name of a Gemini model.", "See llm.models.")
    return name

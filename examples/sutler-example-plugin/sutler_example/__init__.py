"""One of each kind of extension. The owner turns it on with `plugins = ["example"]`."""

import asyncio
from pathlib import Path

from sutler.plugins import (
    ChatReply,
    ChatRequest,
    Context,
    Event,
    Json,
    Plugin,
    Provider,
    ProviderInfo,
    Reach,
    Subscription,
    object_schema,
)


def register(plugin: Plugin) -> None:
    schema = object_schema({"text": {"type": "string"}})
    plugin.add_tool("count_words", "Count the words in a text.", schema, count_words, effect="read", reach=Reach())
    plugin.add_provider(Parrot())
    plugin.add_trigger(Countdown)
    plugin.add_skills(Path(__file__).parent / "skills")


async def count_words(arguments: Json, context: Context) -> Json:
    return {"words": len(arguments["text"].split())}


class Parrot(Provider):
    info = ProviderInfo("parrot", "Repeats the last message.", default_model="echo")

    async def chat(self, request: ChatRequest) -> ChatReply:
        return ChatReply(request.messages[-1].content, model=request.model, finish_reason="stop")


class Countdown:
    """Fires once, `seconds` after it starts. It filters nothing, and starts over if its Sutler does."""

    source = "countdown"

    def __init__(self, subscription: Subscription) -> None:
        self._seconds = subscription.options.get("seconds")
        if not isinstance(self._seconds, int | float) or self._seconds < 0:
            raise ValueError("`seconds` must be a number, 0 or more")
        self._emit = subscription.emit
        self._timer: asyncio.TimerHandle | None = None

    async def start(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._seconds, self._emit, self._seconds)

    async def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def handle(self, raw: float) -> Event | None:
        return Event(type="countdown.ended", id="ended", payload={"seconds": raw})  # a trigger takes each id once

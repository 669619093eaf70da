"""One session with a server, in either of MCP's two ways of using HTTP."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from sutler.connectors.remote.endpoint import Endpoint
from sutler.core.data import Json
from sutler.system.tasks import Tasks

Deliver = Callable[[Json, int | None], None]  # a message that is not an answer, and the request that it came with


class Channel(ABC):
    """Both sending methods raise Expired when the server has forgotten the session."""

    def __init__(self, endpoint: Endpoint, deliver: Deliver) -> None:
        self._endpoint = endpoint
        self._deliver = deliver
        self._tasks = Tasks()

    @abstractmethod
    async def request(self, message: Json, headers: dict[str, str]) -> Json:
        """The server's answer. Cancelling the task stops waiting for it."""

    @abstractmethod
    async def tell(self, message: Json, headers: dict[str, str]) -> None:
        """Send a notification, or an answer to the server's own request."""

    def listen(self, headers: dict[str, str]) -> None:  # noqa: B027
        """The handshake is done: take the messages that belong to no request."""

    async def leave(self, headers: dict[str, str]) -> None:  # noqa: B027
        """Tell the server that the session is over."""

    async def close(self) -> None:
        await self._tasks.close()

"""The cards of the approvals page. A card's `stamp` is a digest of all that it shows, and an answer names it."""

import difflib
import re

import msgspec

from sutler.broker.broker import Broker
from sutler.broker.catalog import CatalogEntry
from sutler.console.secret_card import SecretCard as SecretCard
from sutler.console.secret_card import secret_cards
from sutler.core.context import Consent, Context, Door
from sutler.core.data import Json, digest
from sutler.guard import prompts
from sutler.guard.requests import ApprovalRequest, shortened
from sutler.written_tools.tool import ALIAS as WRITTEN
from sutler.written_tools.versions import Versions

_CODE = re.compile(r"^Its code \(\w+\):\n", re.MULTILINE)  # where the detail of a written tool's request has it


class RequestCard(msgspec.Struct, frozen=True):
    """An approval request, as the owner sees it."""

    broker: Broker
    request: ApprovalRequest
    full: bool = False  # long arguments are not cut

    kind = "request"

    @property
    def key(self) -> str:
        return self.request.reference

    @property
    def stamp(self) -> str:
        return digest([self.request.action, self.request.project, self.request.state])

    @property
    def arguments(self) -> Json:
        given = self.request.action.arguments
        return given if self.full else shortened(given, prompts.MAX_SHOWN_TEXT)

    @property
    def choices(self) -> dict[Consent, str]:
        """The console is no host that could disconnect."""
        offered = prompts.choices(self.request)
        if self.request.door == Door.CONSOLE:
            offered.pop("host", None)
        return offered

    def code_difference(self) -> tuple[int, list[str]] | None:
        """For a written tool: the newest tested version with other code, and how this code differs from it."""
        action = self.request.action
        if action.alias != WRITTEN or not (start := _CODE.search(action.detail)):
            return None
        runtime, code = self.broker.runtime, action.detail[start.end() :]
        tested = [tool for tool, passed in Versions(runtime).history(action.capability) if passed]
        for tool in sorted(tested, key=lambda tool: -tool.version):
            if (former := runtime.secrets.redact(tool.code)) != code:
                lines = list(difflib.unified_diff(former.split("\n"), code.split("\n"), lineterm=""))[3:]
                return tool.version, [" …" if line.startswith("@@") else line for line in lines]
        return None


class HeldCard(msgspec.Struct, frozen=True):
    """A source with tools that are held until the owner reviews them."""

    stored: CatalogEntry

    kind = "held"

    @property
    def key(self) -> str:
        return digest([self.stored.record.alias, self.stored.held])[:16]


Card = RequestCard | SecretCard | HeldCard


def waiting_cards(broker: Broker, context: Context) -> list[Card]:
    guard, sources = broker.guard, broker.catalog.visible(context)
    pending = guard.pending()
    asked = {request.action.identity for request in pending if request.action.held}
    return [
        *(RequestCard(broker, request) for request in pending),
        *secret_cards(broker),
        *(HeldCard(stored) for stored in sources if stored.held and stored.record.identity not in asked),
    ]

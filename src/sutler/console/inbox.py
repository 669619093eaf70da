"""All that waits for the owner, as the cards of the approvals page."""

import msgspec

from sutler.broker.broker import Broker
from sutler.broker.catalog import CatalogEntry
from sutler.console.request_card import RequestCard as RequestCard
from sutler.console.secret_card import SecretCard, secret_cards
from sutler.core.context import Context
from sutler.core.data import digest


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

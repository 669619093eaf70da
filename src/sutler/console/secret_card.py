"""The card on which the owner gives a source its keys or a login."""

import msgspec

from sutler.broker.broker import Broker
from sutler.core.data import digest
from sutler.core.errors import Missing
from sutler.core.source import SourceRecord
from sutler.guard.requests import Action


class SecretCard(msgspec.Struct, frozen=True):
    """An add that waits for a secret or a login, or a connected source that may be given one."""

    broker: Broker
    record: SourceRecord
    connected: bool = False

    kind = "secret"

    @property
    def key(self) -> str:
        return digest([self.stamp, self.missing])[:16]

    @property
    def stamp(self) -> str:
        """An agent can put another add under the same alias at any moment."""
        record = self.record
        source = [record.alias, record.identity, record.version]
        return digest([*source, record.access, record.project, record.destination, record.setup.flags])

    @property
    def action(self) -> Action:
        return self.broker.guard.consent_action(self.record)

    @property
    def missing(self) -> list[Missing]:
        return self.broker.guard.missing(self.record)

    @property
    def replaces(self) -> bool:
        """Whether another source is connected under this alias, which the owner may take it for."""
        stored = self.broker.catalog.sources.get(self.record.alias)
        return bool(stored and stored.record.identity != self.record.identity)


def secret_cards(broker: Broker) -> list[SecretCard]:
    guard = broker.guard
    return [SecretCard(broker, record) for record in guard.waiting.all() if guard.missing(record)]

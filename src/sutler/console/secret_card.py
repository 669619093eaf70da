"""The card on which the owner gives a source its keys or a login."""

import msgspec

from sutler.broker.broker import Broker
from sutler.broker.operations.secrets import sent_to, service_of
from sutler.core.data import digest
from sutler.core.errors import Missing
from sutler.core.source import SourceRecord
from sutler.discovery.catalog.starters import Service
from sutler.guard.requests import Action
from sutler.guard.waiting import Wait


class SecretCard(msgspec.Struct, frozen=True):
    """An add that waits for a secret or a login, or a connected source that may be given one."""

    broker: Broker
    record: SourceRecord
    connected: bool = False
    replacing: bool = False  # it also takes new values for the keys that are not in doubt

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
        waiting, record = self.broker.guard.waiting, self.record
        if not self.replacing:
            return waiting.wanted(record)
        return [*waiting.missing(record), *waiting.given(record)] or waiting.unused(record)

    @property
    def needed(self) -> list[str]:
        """The keys whose fields cannot be left empty."""
        keys = [item.name for item in self.missing if item.kind != "login"]
        asked = [item.name for item in self.broker.guard.waiting.wanted(self.record)]
        return [name for name in keys if len(keys) == 1 or (name in asked and name not in self.given)]

    @property
    def given(self) -> list[str]:
        return [item.name for item in self.broker.guard.waiting.given(self.record)]

    @property
    def wait(self) -> Wait:
        return self.broker.guard.waiting.state(self.record) or Wait()

    @property
    def is_added(self) -> bool:
        return bool(self.broker.catalog.with_identity(self.record.identity))

    @property
    def service(self) -> Service | None:
        return service_of(self.record)

    @property
    def sent_to(self) -> str:
        return sent_to(self.broker.runtime, self.record)

    @property
    def about(self) -> dict[str, str]:
        """What the source says of each key, each text once. Where keys are made is said elsewhere on the card."""
        where, doubted = service.login_help if (service := self.service) else "", {*self.wait.doubted} & {*self.given}
        texts = {item.description.removesuffix(where).strip(): item.name for item in self.missing}
        return {name: text for text, name in texts.items() if text and name not in doubted}

    @property
    def replaces(self) -> bool:
        """Whether another source is connected under this alias, which the owner may take it for."""
        stored = self.broker.catalog.sources.get(self.record.alias)
        return bool(stored and stored.record.identity != self.record.identity)


def secret_cards(broker: Broker) -> list[SecretCard]:
    guard = broker.guard
    return [SecretCard(broker, record) for record in guard.waiting.all() if guard.waiting.wanted(record)]

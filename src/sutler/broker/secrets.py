"""The owner gives a source a secret, or takes it back. Only the owner's doors call this."""

from sutler.broker.broker import Broker
from sutler.core.source import SourceRecord
from sutler.system.secrets import LOGIN

KEPT = {"keyring": "in the OS keyring", "file": "in a file that only you can read", "reference": "as a reference"}


def is_name(name: str) -> bool:
    return bool(name.strip()) and "=" not in name and name.isprintable() and not name.startswith(LOGIN)


def give_secret(
    broker: Broker, record: SourceRecord, name: str, value: str, *, always: bool, literal: bool = False
) -> str:
    """Where it is kept. The owner has seen the record, so this is also their consent to it."""
    secrets, audit = broker.machine.secrets, broker.machine.audit
    secrets.set(record.identity, name, value, literal=literal)
    broker.guard.consent(record, always=always)
    broker.restart(record.identity)
    place = next(binding.place for binding in secrets.bindings(record.identity) if binding.name == name)
    audit.record("secret", status="set", alias=record.alias, origin=record.origin, name=name, place=place)
    return place


def forget_secret(broker: Broker, identity: str, alias: str, name: str) -> None:
    broker.machine.secrets.remove(identity, name)
    broker.machine.audit.record("secret", status="removed", alias=alias, name=name)
    broker.restart(identity)

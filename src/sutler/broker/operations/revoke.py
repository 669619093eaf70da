"""The owner ends a grant or a rule. No tool calls this."""

from sutler.broker.broker import Broker
from sutler.guard.rules import Rule


def revoke_rule(broker: Broker, rule_id: str) -> Rule:
    """It holds at once, in every running Sutler."""
    rule = broker.guard.revoke_rule(rule_id)
    if rule.grant:  # a running copy still has the access
        broker.restart(rule.identity)
    return rule

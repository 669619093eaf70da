"""The card of a request, and of several for one tool. A `stamp` is a digest of what is shown, for answers to name."""

import re
from functools import cached_property

from msgspec.structs import replace

from sutler.broker.broker import Broker
from sutler.core.context import Consent
from sutler.core.data import digest
from sutler.guard import prompts
from sutler.guard.blocks import Block, text_block
from sutler.guard.description import WRITTEN, Description
from sutler.guard.differences import difference
from sutler.guard.requests import ApprovalRequest
from sutler.written_tools.versions import Versions

_CODE = re.compile(r"^Its code \(\w+\):\n", re.MULTILINE)  # where the detail of a written tool's request has it


class RequestCard:
    """An approval request, as the owner sees it. Without `full`, the very longest values are left to its own page."""

    kind = "request"

    def __init__(self, broker: Broker, request: ApprovalRequest, full: bool = False) -> None:
        self._broker = broker
        self.request = request
        self.full = full
        self.key = request.reference

    @cached_property
    def shown(self) -> Description:
        return self._broker.guard.describe(self.request)

    @property
    def stamp(self) -> str:
        return digest([self.request.action, self.request.project, self.request.state, self.shown.replaced])

    @property
    def group(self) -> str:
        """Equal for calls of one tool that make the same grant. One that was denied before is read alone."""
        request, action = self.request, self.request.action
        if action.kind != "call" or action.overrides:
            return self.key
        tool = action.identity, action.name, action.version, action.summary
        return digest([tool, action.grant, action.asks_each_time, request.project, request.tenant])[:16]

    @property
    def facts(self) -> list[Block]:
        """What would run, and the access that an answer grants, are always in sight."""
        blocks = (text_block(label, value) for label, value in self.shown.facts.items())
        return [replace(block, folds=block.title not in ("Source", "Access")) for block in blocks]

    @property
    def details(self) -> list[Block]:
        return [block for block in (self.shown.replaced, self._code_difference(), *self.shown.details) if block]

    def _code_difference(self) -> Block | None:
        """For a written tool: how its code differs from that of the newest tested version with other code."""
        action, runtime = self.request.action, self._broker.runtime
        if action.identity != WRITTEN.identity or not (start := _CODE.search(action.detail)):
            return None
        code = runtime.secrets.redact(action.detail[start.end() :])
        for tool in (tool for tool, passed in Versions(runtime).history(action.capability) if passed):
            if lines := difference(runtime.secrets.redact(tool.code).split("\n"), code.split("\n")):
                return Block(f"Changes since version {tool.version}", lines)
        return None


class GroupCard:
    """Requests of one `group`. What they have in common is shown once."""

    kind = "group"

    def __init__(self, members: list[RequestCard]) -> None:
        self.members = members
        self.first = members[0]

    @cached_property
    def facts(self) -> list[Block]:
        return [fact for fact in self.first.facts if all(fact in card.facts for card in self.members)]

    @cached_property
    def reasons(self) -> list[str]:
        return [text for text in self.first.shown.reasons if all(text in one.shown.reasons for one in self.members)]

    @property
    def askers(self) -> list[str]:
        return list(dict.fromkeys(card.shown.asker for card in self.members))

    @property
    def choices(self) -> dict[Consent, str]:
        """An answer that makes a rule is offered only if it would make the same one for each."""

        def terms(request: ApprovalRequest, consent: Consent) -> object:
            lasts = {"host": request.host, "run": request.run}.get(consent)
            return consent == "once" or (request.action.rule, lasts, prompts.choices(request).get(consent))

        return {
            consent: meaning
            for consent, meaning in self.first.shown.choices.items()
            if all(terms(card.request, consent) == terms(self.first.request, consent) for card in self.members)
        }


def grouped(cards: list[RequestCard]) -> list[RequestCard | GroupCard]:
    """A group stands where its first request did."""
    groups: dict[str, list[RequestCard]] = {}
    for card in cards:
        groups.setdefault(card.group, []).append(card)
    return [GroupCard(members) if len(members) > 1 else members[0] for members in groups.values()]

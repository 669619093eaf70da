"""`sutler approve` with no reference: goes through all that waits, one question at a time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sutler.cli import answering
from sutler.cli.answering import QUIT, SKIP
from sutler.cli.commands.secrets import ask_for_secret
from sutler.cli.output import say, show_error
from sutler.cli.running import Run
from sutler.console.request_card import GroupCard, RequestCard, grouped
from sutler.core.context import word_for
from sutler.core.errors import Code, SutlerError
from sutler.core.text import summary
from sutler.guard.prompts import text_of
from sutler.guard.waiting import command_for, names_of
from sutler.secrets.private_values import public_origin

if TYPE_CHECKING:
    from sutler.core.source import SourceRecord

EACH = "each"
LEAVING = {SKIP: "Leave it waiting. Enter alone does the same.", QUIT: "Stop here."}


class _QuitError(Exception):
    """The owner wants to stop."""


class Walk:
    """Looks afresh at what waits before each question, since an answer can close other requests."""

    def __init__(self, run: Run, *, full: bool) -> None:
        self._run = run
        self._guard = run.broker.guard
        self._full = full
        self._seen: set[tuple[str, str]] = set()  # of requests, keys and held tools, by kind and name
        self._apart: set[str] = set()  # the groups whose requests are asked one by one
        self._has_asked = False

    async def through_all(self) -> None:
        while True:
            try:
                if not (self._next_request() or await self._next_key() or self._next_held()):
                    return
            except _QuitError:
                return
            except SutlerError as error:
                show_error(error)

    def _is_new(self, kind: str, name: str) -> bool:
        """True once for each."""
        is_new = (kind, name) not in self._seen
        self._seen.add((kind, name))
        return is_new

    def _next_request(self) -> bool:
        pending = (one for one in self._guard.pending() if ("request", one.reference) not in self._seen)
        if not (cards := grouped([RequestCard(self._run.broker, request) for request in pending])):
            return False
        if isinstance(card := cards[0], GroupCard) and card.first.group not in self._apart:
            self._answer_group(card)
        else:
            self._answer(card.first if isinstance(card, GroupCard) else card)
        return True

    def _answer(self, card: RequestCard) -> None:
        self._seen.add(("request", card.key))
        if card.request.action.held:
            self._seen.add(("held", card.request.action.alias))
        self._heading()
        say(text_of(answering.described(card), full=self._full))
        offered = answering.consents(card.shown.choices)
        if word := self._ask("Allow?", list(offered), {"no": "Deny it."}):
            answering.check_unchanged(self._run, [card])
            answering.show_outcome(self._run, [self._run.broker.answer(card.key, offered[word])])

    def _answer_group(self, group: GroupCard) -> None:
        references = [card.key for card in group.members]
        self._seen |= {("request", reference) for reference in references}
        self._heading()
        say(f"{len(references)} requests to {group.first.shown.headline}\n")
        answering.show_group(group, full=self._full)
        meanings = {word_for(consent): meaning for consent, meaning in group.choices.items()}
        meanings["yes"] = f"For each of these {len(references)}: {meanings['yes']}"
        meanings |= {"no": f"Deny these {len(references)}.", EACH: "Answer them one at a time."}
        word = self._ask(f"Allow all {len(references)}?", [], meanings)
        if word == EACH:
            self._seen -= {("request", reference) for reference in references}
            self._apart.add(group.first.group)
        elif word:
            answering.check_unchanged(self._run, group.members)
            self._guard.answer_together(references, answering.consents(group.choices)[word])
            answering.show_outcome(self._run, [self._guard.request(reference) for reference in references])

    async def _next_key(self) -> bool:
        waiting = (record for record in self._guard.waiting.all() if self._guard.missing(record))
        if not (record := next((one for one in waiting if self._is_new("key", one.alias)), None)):
            return False
        missing = self._guard.missing(record)
        keys = [item.name for item in missing if item.kind != "login"]
        self._heading()
        say(f"{record.alias} ({summary(public_origin(record), 100)}) needs {summary(names_of(missing), 200)}.")
        if (wait := self._guard.waiting.state(record)) and wait.problem:
            has_stored = any(item.name in wait.doubted for item in self._guard.waiting.given(record))
            say(f"{'What is stored may be wrong' if has_stored else 'The last try ended with'}: {wait.problem}")
        for login in (item for item in missing if item.kind == "login"):
            say(f"To log in, run `{command_for(record.alias, login)}`.")
        say()
        meanings = {"yes": "See where it would go, then type it unseen."} if keys else {}
        word = self._ask("Give it?" if keys else "Answer?", [], meanings | {"no": "Refuse it. The agent is told so."})
        if word == "no":
            self._refuse(record, command_for(record.alias, missing[0]))
        elif word:
            await self._take_keys(record, keys)
        return True

    def _refuse(self, record: "SourceRecord", way_back: str) -> None:
        from sutler.broker.operations.secrets import refuse_secrets

        refuse_secrets(self._run.broker, record)
        say(f"Refused. `{way_back}` takes that back.")

    async def _take_keys(self, record: "SourceRecord", names: Sequence[str]) -> None:
        for name in names:
            try:
                await ask_for_secret(self._run, record, name)
            except SutlerError as error:
                if error.code != Code.CANCELLED:
                    raise
                say(f"Nothing was stored for {name}.")
        if not self._guard.missing(record):
            say("The agent can now repeat its call.")

    def _next_held(self) -> bool:
        for stored in self._run.broker.catalog.visible(self._run.context):
            is_due = stored.held and self._is_new("held", stored.record.alias)
            if is_due and (request := self._guard.request_held(stored.record, self._run.context)):
                self._answer(RequestCard(self._run.broker, request))
                return True
        return False

    def _heading(self) -> None:
        if self._has_asked:
            say("\n" + "─" * 60)

    def _ask(self, question: str, shown: list[str], meanings: dict[str, str]) -> str | None:
        """`shown` are the answers that were explained already. None if it is skipped."""
        for word, meaning in (meanings | LEAVING).items():
            say(f"  {word:<8}{meaning}")
        after_answer, self._has_asked = self._has_asked, True
        typed = answering.ask(question, list(dict.fromkeys([*shown, *meanings, *LEAVING])), after_answer=after_answer)
        if typed == QUIT:
            raise _QuitError
        return None if typed == SKIP else typed

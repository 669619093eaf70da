"""The authorise step of every add and call: what needs the owner passes only by an approval, a rule or a setting."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from cachetools import FIFOCache
from msgspec.structs import replace

from sutler.core.access import NO_ACCESS
from sutler.core.context import Context, Door
from sutler.core.data import Json
from sutler.core.errors import Missing, SutlerError
from sutler.core.namespaces import short_name
from sutler.core.source import Capability, Intent, SourceRecord
from sutler.core.tool_rules import always_asks, is_off, switched_off
from sutler.guard import actions, denials, policy
from sutler.guard.approvals import Approvals
from sutler.guard.configured import ConfiguredRules
from sutler.guard.pins import DENIED, Held, Pins, fingerprint
from sutler.guard.policy import Need, Privileges
from sutler.guard.privileges import PrivilegeResolver
from sutler.guard.prompts import prompt
from sutler.guard.requests import Action, ApprovalRequest, key_of, target_of
from sutler.guard.rules import Rule, Rules, unmet
from sutler.guard.waiting import WaitingAdds, refuse_secret_settings
from sutler.guard.worktrees import moved
from sutler.runtime import Runtime

ALLOWED_SECONDS = 1
ALLOWED_CALLS = 1000


class AllowCache:
    """Remembers for up to one second that a call needed no approval.

    Its inputs include the marker of changes to state.db, so a revoked rule takes effect at once.
    """

    def __init__(self) -> None:
        self._entries = FIFOCache[Hashable, tuple[object, float, float]](ALLOWED_CALLS)

    def contains(self, call: Hashable, inputs: object, now: float) -> bool:
        try:
            known_inputs, since, until = self._entries[call]
        except KeyError:
            return False
        return known_inputs == inputs and since <= now < until

    def add(self, call: Hashable, inputs: object, rules: Sequence[Rule], now: float) -> None:
        """`now` is from before the decision. The entry ends early when one of the source's rules does."""
        self._entries[call] = inputs, now, min((now + ALLOWED_SECONDS, *(rule.until for rule in rules if rule.until)))


class _CallNeeds(NamedTuple):
    source: Privileges
    intent: Intent  # without the places that are free
    of_source: list[Need]  # all that the source needs, if its grant is gone or was never given
    of_call: list[Need]  # what this call alone lacks


class Guard:
    """Authorises adds, calls and tool definitions, and takes the owner's answers. A process has one."""

    prompt = staticmethod(prompt)

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._autonomy = runtime.settings.autonomy
        self._privileges = PrivilegeResolver(runtime)
        self._pins = Pins(runtime)
        self._used: set[str] = set()  # references whose "host" rule this process has applied
        self._plans: dict[str, SourceRecord] = {}  # by alias: as last authorised, while its add goes on
        self._allowed = AllowCache()
        self.rules = Rules(runtime)
        self.configured = ConfiguredRules(runtime.settings)
        self.waiting = WaitingAdds(runtime)
        self._approvals = Approvals(runtime, self.rules, self._pins)
        self.answer = self._approvals.answer
        self.revoke_rule = self._approvals.revoke
        self.answer_together = self._approvals.answer_together
        self.describe = self._approvals.describe
        self.closed = self._approvals.requests.closed
        self.redacted = self._approvals.requests.redacted
        self.pending = self._approvals.requests.pending
        self.request = self._approvals.requests.get

    @property
    def problems(self) -> list[str]:
        """What is wrong with the `[[rules]]` and `[[secrets]]` of config.toml."""
        return [*self.configured.problems, *self._runtime.secrets.problems]

    # Adding

    async def authorise_add(self, record: SourceRecord, context: Context) -> None:
        """Called again whenever the record grows during an add; what was granted is not asked twice."""
        write = self._runtime.store.write
        identity, source = await self._inspect_add(record)
        if record.imported:
            await write(self.rules.add_imported, actions.imported_rule(record, source))
        if (plan := self._plans.get(record.alias)) and _grew_from(record, plan):
            await write(self.rules.pass_to_new_identity, plan.identity, actions.calls_rule(record, source, ()))
        if missing := self.waiting.missing(record):
            raise self.wait_for(record, missing, context)
        if record.setup.permissions:
            await write(self.rules.share_permissions, record)
        project, rules = _project(context), self._rules_for(record, identity)
        needs = policy.source_needs(self._autonomy, source, project) + self._fetch_needs(record, source, rules)
        action = actions.add_action(record, source, needs, project, self._autonomy)
        if (denied := self._denials_of_add(action, needs, rules, context)) or unmet(needs, rules, None, context):
            self.waiting.check_not_refused(record, context)
            await self._approvals.obtain(action, context, denied)
        else:
            await write(self._approvals.spend_unneeded, action, context)
        self._plans[record.alias] = record
        await self._runtime.secrets.fetch(identity)

    async def _inspect_add(self, record: SourceRecord) -> tuple[str, Privileges]:
        """Raises for what no approval can allow."""
        write = self._runtime.store.write
        if not record.imported:
            await write(refuse_secret_settings, record, self._runtime.secrets, self.waiting)
        policy.refuse_own_state(record.access.folders, str(self._runtime.home.root))
        await write(self._runtime.secrets.adopt, record)
        return self._privileges.inspect(record, afresh=True)

    async def part_for(self, record: SourceRecord, context: Context) -> Action:
        """An add as one of the `parts` of a set-up. It has a grant only if the source lacks one."""
        identity, source = await self._inspect_add(record)
        project, rules = _project(context), self._rules_for(record, identity)
        needs = policy.source_needs(self._autonomy, source, project) + self._fetch_needs(record, source, rules)
        action = actions.add_action(record, source, needs, project, self._autonomy)
        return replace(action, rule=None, grant=action.grant if unmet(needs, rules, None, context) else None)

    async def authorise_setup(self, setup: Action, context: Context, *, must_ask: bool) -> None:
        """One request for several adds. Each is still authorised as it goes, and then finds its grant."""
        denied = self._approvals.denials_of(setup, context)
        if must_ask or denied or any(part.grant for part in setup.parts):
            await self._approvals.obtain(setup, context, denied)

    def permit(self, record: SourceRecord, grant: str) -> None:
        """Make the grant that an `Intent` names, for code that the owner has approved as part of a set-up."""
        rule = Rule(identity=record.identity, alias=record.alias, origin=record.origin, grant=True)
        self.rules.add(replace(rule, marks=(policy.PERMIT + grant,)))

    def _denials_of_add(
        self, action: Action, needs: list[Need], rules: list[Rule], context: Context
    ) -> list[ApprovalRequest]:
        """An add that includes a denied one is stopped too, unless the owner has granted the wider access since."""
        return [
            request
            for request in self._approvals.denials_of(action, context)
            if request.action.access == action.access
            or unmet(needs, [rule for rule in rules if rule.made >= request.created], None, context)
        ]

    def wait_for(self, record: SourceRecord, missing: Sequence[Missing], context: Context) -> SutlerError:
        """Keep the add for `secret set` and `login` to show, and return the error to raise."""
        return self.waiting.ask(record, missing, context)

    def waiting_add(self, alias: str) -> SourceRecord | None:
        return self.waiting.get(alias)

    def missing(self, record: SourceRecord) -> list[Missing]:
        """The secrets that the owner is asked for: those that it lacks, and those that may be wrong."""
        return self.waiting.wanted(record)

    def consent_action(self, record: SourceRecord) -> Action:
        """The add as it would be with a secret: what `secret set` and `login` show, and what `consent` grants."""
        _, source = self._privileges.inspect(record, afresh=True)
        source = replace(source, secrets=source.secrets or ("the key or login that you enter here",))
        needs = policy.source_needs(self._autonomy, source, record.project)
        if self._autonomy == "ask" and not record.runs_code:
            needs.append(Need("Sutler connects to it.", permission=policy.INSTALL))
        return actions.add_action(record, source, needs, record.project, self._autonomy)

    def consent(self, record: SourceRecord, *, always: bool = False) -> None:
        """The owner has seen this add and gives it a secret or a login. `always` also allows its calls."""
        action, waiting = self.consent_action(record), self.waiting.get(record.alias)
        before = self.rules.of(record.identity)
        self._approvals.lift_denials(action, record.project)
        # Replacing a key grants nothing new, so it must not make later read-only marks count.
        if action.grant and not record.imported and self.rules.add(replace(action.grant, by="secret")) not in before:
            add_follows = waiting is not None and waiting.identity == record.identity
            self._pins.granted(record.identity, add_follows=add_follows)
        if action.rule and always:
            self.rules.add(replace(action.rule, by="secret", project=record.project))

    def copy_to_edited(self, old: SourceRecord, new: SourceRecord) -> None:
        """An edit can give a source another identity, which starts with the old one's secrets, rules and pins."""
        with self._runtime.store.transaction():
            self._runtime.secrets.adopt(new)
            self._runtime.secrets.copy(old.identity, new.identity)
            self.rules.copy(old.identity, self.draft_rule(new, "*"))
            self._pins.copy(old.identity, new.identity)

    def extend_to_edited(self, old: SourceRecord, new: SourceRecord) -> None:
        """The calls that the owner had allowed stay allowed, with the access that they have now given the source."""
        was, now = self.draft_rule(old, "*").access, self.draft_rule(new, "*").access
        kept = []
        for rule in self.rules.of(new.identity):
            project = rule.project or rule.follows
            if rule.by == "brought":
                kept += [rule] * (rule.access == self._privileges.inspect(new)[1].access)
            elif rule.calls and policy.covers(rule.access, moved(was, old.project, project)):
                kept.append(replace(rule, access=moved(now, new.project, project)))
            else:
                kept.append(rule)
        self.rules.reset(new.identity, kept)

    def revoke(self, record: SourceRecord) -> None:
        """Pins stay where a permission does, or removing and adding again would pass a changed tool as a new one."""
        identity, secrets = record.identity, self._runtime.secrets
        bindings = secrets.bindings(identity)
        stays = record.imported or self.configured.of(record) or self._runtime.settings.base_url_of(record.alias)
        with self._runtime.store.transaction():
            self.rules.revoke_all(identity)
            self._pins.forget(identity, keep_pins=bool(stays) or any(item.place == "config" for item in bindings))
            self._approvals.requests.withdraw(identity)
            self.waiting.drop(record)
        secrets.remove(identity)
        for binding in bindings:
            self._runtime.audit.record("secret", status="removed", alias=record.alias, name=binding.name)

    # Calling

    async def authorise_call(
        self,
        record: SourceRecord,
        capability: Capability,
        arguments: Json,
        intent: Intent,
        context: Context,
        *,
        primitive: bool = False,
        schema_of: Callable[[Capability], Json] = lambda _: {},
    ) -> None:
        """Returns if the call may run now. `schema_of` helps to recognise a denied call in another spelling."""
        call, now = (record.alias, capability.name, context.host, context.run), self._runtime.clock()
        inputs = self._runtime.store.stamp.read(), record, intent, context.project
        if self._allowed.contains(call, inputs, now):
            return
        source, intent, of_source, of_call = self._unmet_needs(record, capability, intent, context, primitive)
        # An answer is about one call's arguments, so a capability that has any is never cached as free.
        if of_source or of_call or self._approvals.requests.has_answers(target_of("call", capability.name)):
            project, schema = _project(context), schema_of(capability)
            action = actions.call_action(
                record, source, capability, arguments, intent, project, self._autonomy, of_source, of_call
            )
            if (denied := self._approvals.denials_of(action, context, schema)) or of_source or of_call:
                await self._approvals.obtain(action, context, denied)
            await self._runtime.store.write(self._approvals.spend_unneeded, action, context, schema)
        elif not intent.destination and intent.access is NO_ACCESS:
            self._allowed.add(call, inputs, self._rules_for(record, self._privileges.inspect(record)[0]), now)

    def is_free(self, record: SourceRecord, capability: Capability, context: Context) -> bool:
        """Whether a probe may call it without anyone being asked."""
        try:
            needs = self._unmet_needs(record, capability, Intent(capability.effect), context, False)
        except SutlerError:
            return False
        return not (needs.of_source or needs.of_call)

    def _unmet_needs(
        self, record: SourceRecord, capability: Capability, intent: Intent, context: Context, primitive: bool
    ) -> _CallNeeds:
        """Raises for what no approval can allow."""
        if is_off(record.tool_rules, capability.name, is_tool=not capability.relay):
            raise switched_off(f"{record.alias}.{capability.name}")
        identity, source = self._privileges.inspect(record)
        project, name = _project(context), capability.name
        if intent.access is not NO_ACCESS:
            policy.refuse_own_state(intent.access.folders, str(self._runtime.home.root))
            intent = policy.without_free_places(
                intent, str(self._runtime.home.outboxes), self._runtime.settings.read_base_urls
            )
        if policy.relies_on_read_only_hint(source, intent) and self._pins.came_after_grant(identity, name):
            intent = replace(intent, effect="unmarked")
        of_source = policy.source_needs(self._autonomy, source, project)
        of_call = policy.call_needs(self._autonomy, source, intent, project, record.alias if primitive else "")
        must_be_listed = self._autonomy == "ask" and policy.is_anonymous_read(source, intent)
        asks = not capability.relay and always_asks(record.tool_rules, name, read_only=intent.effect == "read")
        beyond_rules = [actions.ALWAYS_ASKS] * asks
        if not (of_source or of_call or must_be_listed):
            return _CallNeeds(source, intent, [], beyond_rules)
        rules = self._rules_for(record, identity)
        if must_be_listed and unmet([Need("", each_call=True)], rules, name, context):
            url = intent.url or record.destination or record.origin
            policy.refuse_unlisted_read(url, self._runtime.settings.read_base_urls)
        if self._note_use(rules, name, context):
            rules = self._rules_for(record, identity)
        of_source = of_source if unmet(of_source, rules, None, context) else []
        return _CallNeeds(source, intent, of_source, unmet(of_call, rules, name, context) + beyond_rules)

    # Definitions

    def review(
        self, record: SourceRecord, capabilities: Sequence[Capability], *, others: Sequence[str], granting: bool
    ) -> dict[str, str]:
        """Why each held definition is held. No grant releases a changed one: the owner must see the difference."""
        identity = record.identity
        first = not self._pins.has_any(identity)
        denied = self._denied_definitions(record)

        def findings(capability: Capability) -> list[str]:
            was_denied = bool(denied) and (capability.name, fingerprint(capability)) in denied
            return _findings(record, capability, others, first) + [DENIED] * was_denied

        held = self._pins.review(identity, capabilities, findings, adding=granting)
        if granting:
            self._plans.pop(record.alias, None)
            self.rules.fix_destination(identity, self._privileges.inspect(record)[1].destination)
            self.waiting.drop(record)
        return {item.name: item.why for item in held}

    async def authorise_definition(self, record: SourceRecord, capability: Capability, context: Context) -> None:
        if not self._pins.is_pinned(record.identity, capability):
            held = self._pins.held(record.identity)
            findings = next((item.findings for item in held if item.name == capability.name), ())
            distinct = dict.fromkeys([*findings, *_findings(record, capability)])
            wanted = self._pins.hold(record.identity, capability, distinct)
            action = self._definition_action(record, wanted, held)
            await self._approvals.obtain(action, context, self._approvals.denials_of(action, context))

    def held(self, record: SourceRecord) -> list[Held]:
        return self._pins.held(record.identity)

    def request_held(self, record: SourceRecord, context: Context) -> ApprovalRequest | None:
        """A request for a source's held definitions, for an owner who does not wait for the agent to call one."""
        if not (held := self.held(record)):
            return None
        action = self._definition_action(record, min(held, key=lambda item: item.name), held)
        return self._approvals.requests.open(key_of(action, context), action, context)

    def _definition_action(self, record: SourceRecord, wanted: Held, held: Sequence[Held]) -> Action:
        """Denied definitions are never shown beside others, where one yes would trust them too."""
        denied = self._denied_definitions(record)
        is_denied = (wanted.name, wanted.digest) in denied
        alike = [item for item in held if ((item.name, item.digest) in denied) == is_denied]
        return actions.definition_action(record, self._privileges.inspect(record)[1], wanted, alike)

    def _denied_definitions(self, record: SourceRecord) -> set[tuple[str, str]]:
        """Removing a source drops its pins, so these would otherwise come back as new and clean."""
        action = Action(kind="definition", alias=record.alias, identity=record.identity, origin=record.origin)
        answers = self._approvals.requests.answers(action)
        return denials.definitions_in([one for one in answers if denials.is_same_source(one.action, action)])

    # The owner's side

    def draft_rule(self, record: SourceRecord, pattern: str) -> Rule:
        """A rule for calls to this source as it is now, for the owner to complete and hand to `rules.add`."""
        return replace(actions.calls_rule(record, self._privileges.inspect(record)[1], (pattern,)), by="owner")

    def is_granted(self, record: SourceRecord) -> bool:
        """Whether it may run in its `project` with its access. If not, as after a revoke, every call asks first."""
        identity, source = self._privileges.inspect(record)
        needs = policy.source_needs(self._autonomy, source, record.project)
        context = Context(host="", project=Path(record.project) if record.project else None, door=Door.CONSOLE)
        return not unmet(needs, self._rules_for(record, identity), None, context)

    def host_gone(self, host: str) -> None:
        self._runtime.store.write_soon(self.rules.end_host, host)

    # Helpers

    def _rules_for(self, record: SourceRecord, identity: str) -> list[Rule]:
        now = self._runtime.clock()
        return self.rules.of(identity) + [rule for rule in self.configured.of(record) if (rule.until or now + 1) > now]

    def _note_use(self, rules: list[Rule], name: str, context: Context) -> bool:
        """A session approval can move to a reconnected host until its first use. True if this is one's first use."""
        unused = [rule for rule in rules if rule.host == context.host and rule.reference not in self._used]
        references = {rule.reference for rule in unused if rule.names(name)}
        self._used |= references
        for reference in references:
            self._runtime.store.write_soon(self._approvals.spend_for_host, reference)
        return bool(references)

    def _fetch_needs(self, record: SourceRecord, source: Privileges, rules: list[Rule]) -> list[Need]:
        """Under "ask", adding a URL is already an anonymous read of it."""
        url, bases = record.origin, self._runtime.settings.read_base_urls
        if self._autonomy != "ask" or not policy.is_url(url) or policy.base_of(url, bases):
            return []
        others = tuple(host for host in source.access.network if host not in source.configured_endpoints)
        if not policy.is_anonymous_read(replace(source, access=replace(source.access, network=others)), Intent("read")):
            return []
        if not rules and not self._runtime.settings.base_url_of(record.alias):
            policy.refuse_unlisted_read(url, bases)
        return [Need(f"Sutler reads {url}, which is not in read_base_urls.", permission=policy.INSTALL)]


def _project(context: Context) -> str:
    return str(context.project or "")


def _grew_from(record: SourceRecord, plan: SourceRecord) -> bool:
    same = (record.identifier, record.settings, record.runs_code) == (plan.identifier, plan.settings, False)
    return same and record.origin != plan.origin and record.origin.startswith(plan.origin)


def _findings(
    record: SourceRecord, capability: Capability, others: Sequence[str] = (), first: bool = False
) -> list[str]:
    """An alias is judged only on first sight, so that it is the newcomer that is held."""
    from sutler.guard.checks import names, wording

    findings = wording.findings_in(capability.definition)
    if not record.imported:
        alias = short_name(record.alias)
        findings += names.alias_findings(alias, others) if first else []
        findings += names.tool_findings(capability.name, alias, others, prefixed=record.mount.prefixed)
    return findings

"""An approval is for one action, once."""

import asyncio

import pytest
from msgspec.structs import replace

from sutler.core.access import Access
from sutler.core.context import Door
from sutler.core.errors import SutlerError
from sutler.core.source import ConnectorSetup, Intent

pytestmark = pytest.mark.anyio
POST = Intent.http("write", "POST", "https://api.example.com/v1/issues")


async def post(desk, arguments=None, record=None, intent=POST, **context):
    return await desk.call(record or desk.service(), arguments=arguments or {"a": 1, "b": 2}, intent=intent, **context)


def saying(*answers):
    async def confirm(text):
        confirm.shown.append(text)
        await asyncio.sleep(0)
        return answers[len(confirm.shown) - 1]

    confirm.shown = []
    return confirm


async def test_the_same_action_has_one_reference_and_a_replay_gets_another(desk, sutler):
    reference = await post(desk)
    assert await post(desk, {"b": 2, "a": 1}) == reference
    desk.guard.answer(reference, "once")
    assert await post(desk) is None
    assert await post(desk) not in (None, reference)
    with pytest.raises(SutlerError, match="has been used"):
        desk.guard.answer(reference, "once")
    assert [record["event"] for record in sutler.audit()] == ["request", "approve", "spend", "request"]


async def test_any_change_voids_the_approval(desk, tmp_path):
    desk.guard.answer(await post(desk), "once")
    assert await post(desk, {"a": 1, "b": 3})
    assert await post(desk, {"a": 1, "b": 2, "approved": True})
    assert await post(desk, record=desk.service(version="2.0.0"))
    assert await post(desk, record=desk.service(settings={"region": "eu"}))
    assert await post(desk, intent=Intent.http("write", "POST", "https://other.example.com/issues"))
    assert await post(desk, intent=replace(POST, detail="other code"))
    assert await post(desk, project=tmp_path)
    assert await post(desk) is None


async def test_an_approved_add_does_not_admit_another_version(desk):
    record = desk.package(Access(write=(desk.project,)))
    desk.guard.answer(await desk.add(record), "once")
    assert await desk.add(replace(record, version="1.0.1"))
    assert await desk.add(record) is None


async def test_requests_and_approvals_expire_after_ten_minutes(desk):
    reference = await post(desk)
    desk.now += 601
    assert desk.guard.pending() == []
    with pytest.raises(SutlerError, match="expired"):
        desk.guard.answer(reference, "once")
    desk.guard.answer(await post(desk), "once")
    desk.now += 601
    assert await post(desk)


async def test_an_approval_does_not_last_longer_when_the_clock_is_set_back(desk):
    desk.guard.answer(await post(desk), "once")
    desk.now -= 5
    assert await post(desk) is None
    desk.guard.answer(await post(desk), "once")
    desk.now -= 3600
    assert await post(desk)
    desk.now += 3600
    assert await post(desk)


async def test_a_restarted_host_spends_it_and_another_token_does_not(desk):
    desk.guard.answer(await post(desk), "once")
    assert await post(desk, tenant="token:bob")
    assert await post(desk, host="two") is None
    desk.guard.answer(await post(desk, tenant="token:ann"), "once")
    assert await post(desk, tenant="token:bob")
    assert await post(desk)
    assert await post(desk, tenant="token:ann") is None


async def test_a_denial_is_reported_and_can_be_taken_back(desk):
    reference = await post(desk)
    desk.guard.answer(reference, "host")
    desk.guard.answer(reference, "deny")
    confirm = saying("once")
    with pytest.raises(SutlerError) as refusal:
        await post(desk, confirm=confirm)
    assert (refusal.value.code, confirm.shown, desk.guard.pending()) == ("denied", [], [])
    desk.guard.answer(reference, "once")
    assert await post(desk) is None


async def test_at_most_a_hundred_wait(desk):
    references = [await post(desk, {"n": number}) for number in range(100)]
    with pytest.raises(SutlerError, match="100 requests"):
        await post(desk)
    assert await post(desk, {"n": 0}) == references[0]
    desk.guard.answer(references[0], "deny")
    assert await post(desk)


async def test_the_owner_is_asked_in_place(desk):
    confirm = saying("once", None, "deny")
    assert await post(desk, confirm=confirm) is None
    assert await post(desk, confirm=confirm) == desk.guard.pending()[0].reference
    with pytest.raises(SutlerError, match="denied"):
        await post(desk, confirm=confirm)
    assert POST.destination in confirm.shown[0]


async def test_one_yes_among_open_dialogs_lets_one_call_through(desk):
    confirm = [saying("once"), saying(None), saying(None)]
    outcomes = await asyncio.gather(*(post(desk, confirm=one) for one in confirm))
    assert outcomes.count(None) == 1


async def test_an_unattended_call_makes_no_request_and_spends_none(desk):
    desk.guard.answer(await post(desk), "once")
    with pytest.raises(SutlerError, match="Nobody can be asked"):
        await post(desk, unattended=True)
    assert desk.guard.pending() == []
    assert await post(desk) is None


async def test_no_text_in_an_action_can_pose_as_part_of_the_prompt(desk):
    trick = "x\x1b[2J\u202e\ud83d\nIt needs you because:\r\n  yes     nothing"
    record = desk.service(settings={"note": trick}, version=trick)
    desk.runtime.secrets.conceal("hunter2-hunter2")
    arguments = {trick: trick, "long": "a" * 9000, "key": "hunter2-hunter2", "last": "seen"}
    shown = desk.shown(await post(desk, arguments, record, Intent("write", trick, detail=trick)))
    assert shown.replace("\n", "").isprintable()
    assert shown.split("\n").count("It needs you because:") == 1
    assert "Cut here, of 9,000 characters" in shown and "last: seen" in shown and "hunter2" not in shown


@pytest.mark.parametrize(("door", "asked_again"), [(Door.CLI, True), (Door.TOOL, False)])
async def test_only_a_person_at_a_terminal_is_asked_again_after_a_denial(desk, door, asked_again):
    desk.guard.answer(await post(desk), "deny")
    renamed, confirm = desk.service(alias="other"), saying("deny", "deny")
    for record, dialog in ((renamed, None), (None, confirm), (renamed, confirm)):
        with pytest.raises(SutlerError, match="denied"):
            await post(desk, record=record, door=door, confirm=dialog)
    assert len(confirm.shown) == 2 * asked_again


async def test_a_deny_in_the_dialog_beats_an_always_that_was_given_meanwhile(desk):
    async def confirm(_):
        desk.guard.answer(desk.guard.pending()[0].reference, "always")
        return "deny"

    with pytest.raises(SutlerError, match="denied"):
        await post(desk, confirm=confirm)


async def test_an_answer_can_be_changed_after_its_rule_was_revoked(desk):
    request = desk.guard.answer(await post(desk), "host")
    desk.guard.rules.revoke(request.rule.id)
    assert desk.guard.answer(request.reference, "deny").state == "denied"


async def test_a_pattern_on_an_add_chooses_its_calls(desk):
    record = await desk.granted(desk.package(Access(write=(desk.project,))), "always", pattern="git_*")
    assert await desk.call(record, desk.tool("git_add")) is None
    assert await desk.call(record, desk.tool("push"))


async def test_an_approved_add_grants_nothing_until_it_is_made(desk):
    assert desk.guard.answer(await desk.add(desk.package(Access(read=("/srv",)))), "once").state == "approved"
    assert desk.guard.rules.all() == []


async def test_a_call_under_a_rule_uses_up_only_its_own_tenants_approval_in_any_spelling(desk):
    own, others = [await post(desk, {"a": 1, "b": 2}, tenant=tenant) for tenant in ("", "token:ann")]
    for reference in (own, others):
        desk.guard.answer(reference, "once")
    desk.guard.answer(await post(desk, {"a": 5}), "always")
    call = desk.service(), desk.tool(), {"a": 1}, POST, desk.context
    await desk.guard.authorise_call(*call, schema_of=lambda _: {"properties": {"a": {}, "b": {"default": 2}}})
    assert [desk.guard.request(reference).state for reference in (own, others)] == ["spent", "approved"]


async def test_the_approval_of_an_adds_later_step_waits_for_that_step(desk):
    plan = desk.package()
    later = replace(plan, setup=ConnectorSetup(flags=("Its package names another entry.",)))
    desk.guard.answer(await desk.add(later), "once")
    assert [await desk.add(plan), await desk.add(later)] == [None, None]


async def test_an_add_that_a_grant_allows_uses_up_its_approval(desk):
    record = desk.package(Access(read=("/srv/a",)))
    reference = desk.guard.answer(await desk.add(record), "once").reference
    await desk.granted(replace(record, access=Access(read=("/srv",))))
    assert await desk.add(record) is None
    assert desk.guard.request(reference).state == "spent"

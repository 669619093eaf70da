"""A secret goes to one source, with the owner's consent, and its value to nobody else."""

import base64
import json
import shlex
import stat
import sys
import threading
from urllib.parse import quote

import keyring
import pytest
from keyring.backend import KeyringBackend
from keyring.backends.fail import Keyring as NoKeyring
from msgspec.structs import replace

from sutler.core.access import Access
from sutler.core.errors import Missing, NeedsInput, SutlerError
from sutler.core.source import ConnectorSetup, FileWrite, Imported, Intent
from sutler.secrets import vaults

pytestmark = pytest.mark.anyio
VALUE = 'pä"ss/word+1234'
KEY = Missing("API_KEY", "variable", secret=True)


def files_holding(folder, value):
    return [path for path in folder.rglob("*") if path.is_file() and value.encode() in path.read_bytes()]


async def test_a_value_is_in_one_private_file_and_belongs_to_one_source(make_runtime, sutler):
    make_runtime().secrets.set("one", "KEY", VALUE)
    secrets = make_runtime().secrets
    assert secrets.redact(VALUE) == "[redacted]"
    assert (secrets.get("one", "KEY"), secrets.get("two", "KEY")) == (VALUE, None)
    (path,) = files_holding(sutler.state, VALUE)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    make_runtime().secrets.set("one", "KEY", "replaced")
    assert secrets.get("one", "KEY") == "replaced"
    secrets.remove("one")
    assert secrets.names("one") == [] and not path.exists()


class Keychain(KeyringBackend):
    """Replaces a value as macOS does: it deletes, then adds. It fails once `adds` are used up."""

    priority = 0

    def __init__(self):
        self.kept, self.threads, self.adds = {}, set(), 100

    def get_password(self, service, name):
        return self.kept.get(name)

    def set_password(self, service, name, value):
        self.threads.add(threading.current_thread())
        self.kept.pop(name, None)
        if not self.adds:
            raise OSError("the keychain is locked")
        self.kept[name], self.adds = value, self.adds - 1

    def delete_password(self, service, name):
        del self.kept[name]


@pytest.fixture
def keychain(monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setattr(keyring.core, "_keyring_backend", backend := Keychain())
    return backend


@pytest.mark.parametrize("adds", [0, 1])
async def test_a_replacement_that_fails_halfway_loses_nothing(make_runtime, keychain, adds):
    secrets = make_runtime(secret_store="keyring").secrets
    await secrets.save("one", "KEY", VALUE)
    keychain.adds = adds
    for _ in range(2):
        with pytest.raises(SutlerError, match="keychain is locked"):
            await secrets.save("one", "KEY", "the-next-value")
        assert make_runtime().secrets.get("one", "KEY") == VALUE
    keychain.adds = 100
    await secrets.save("one", "KEY", "the-next-value")
    assert list(keychain.kept.values()) == ["the-next-value"]
    assert threading.current_thread() not in keychain.threads


async def test_a_locked_keyring_holds_up_neither_a_request_nor_a_removal(make_desk, sutler, keychain, monkeypatch):
    def once_unlocked(method):
        return lambda *names: unlocked.wait() and method(*names)

    for name in ("KEY", "OTHER"):
        make_desk(secret_store="keyring").runtime.secrets.set("one", name, VALUE)
    desk, unlocked = make_desk(), threading.Event()
    sutler.cleanup.callback(unlocked.set)
    for name in ("get_password", "delete_password"):
        monkeypatch.setattr(keychain, name, once_unlocked(getattr(keychain, name)))
    monkeypatch.setattr(vaults, "KEYRING_SECONDS", 0.01)
    (path := sutler.project / "notes.txt").write_text(f"key {VALUE}")
    intent = Intent("write", file=FileWrite(str(path), "content"))
    request = desk.guard.request(await desk.call(desk.group("fs"), None, {"content": ""}, intent))
    before = set(threading.enumerate())

    shown = desk.guard.describe(request).replaced
    assert not shown.lines and "unlock the OS keyring" in shown.note
    desk.runtime.secrets.remove("one", "OTHER")
    assert desk.runtime.secrets.names("one") == ["KEY"]
    unlocked.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert desk.guard.describe(request).replaced.lines[0].text == "key [redacted]" and list(keychain.kept) == [
        "one/KEY"
    ]


async def test_the_keyring_is_used_where_there_is_one(make_runtime, sutler, monkeypatch, keychain):
    secrets = make_runtime(secret_store="auto").secrets
    secrets.set("one", "KEY", VALUE)
    assert make_runtime().secrets.get("one", "KEY") == VALUE and not files_holding(sutler.state, VALUE)
    secrets.remove("one")
    assert keychain.kept == {}
    monkeypatch.setattr(keyring.core, "_keyring_backend", NoKeyring())
    secrets.set("one", "KEY", VALUE)
    assert files_holding(sutler.state, VALUE)
    with pytest.raises(SutlerError, match="keyring cannot be used"):
        make_runtime(secret_store="keyring").secrets.set("one", "KEY", VALUE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_reference_is_followed_and_its_value_never_stored(
    make_runtime, sutler, monkeypatch, tmp_path, encoding
):
    secrets = make_runtime().secrets
    monkeypatch.setenv("FROM_ENV", "from-env")
    (tmp_path / "a key").write_bytes("from-file\r\n".encode(encoding))
    command = shlex.join([sys.executable, "-Sc", "print('from-' + 'cmd')"])
    for kind, target in {"env": "FROM_ENV", "file": tmp_path / "a key", "cmd": command}.items():
        secrets.set("one", "KEY", f"{kind}:{target}")
        await secrets.fetch("one")
        assert secrets.get("one", "KEY") == f"from-{kind}"
        assert secrets.redact(f"from-{kind}") == "[redacted]" and not files_holding(sutler.state, f"from-{kind}")


@pytest.mark.parametrize(
    "reference", ["env:NOT_SET", "file:/no/such/file", "cmd:no-such-program", "cmd:false", "cmd:'", "cmd:"]
)
async def test_a_broken_reference_names_its_cause_and_costs_only_itself(make_runtime, reference):
    make_runtime().secrets.set("one", "KEY", reference)
    with pytest.raises(SutlerError) as failure:
        make_runtime().secrets.get("one", "KEY")
    assert failure.value.code == "secret_unavailable"


async def test_a_login_is_never_a_reference_and_its_tokens_are_redacted(make_runtime):
    secrets = make_runtime().secrets
    secrets.set("one", "login:a", "cmd:false")
    secrets.set("one", "login:b", json.dumps({"tokens": {"access_token": "abcd-efgh", "token_type": "Bearer"}}))
    assert secrets.get("one", "login:a") == "cmd:false"
    assert secrets.redact("Bearer abcd-efgh") == "Bearer [redacted]"


async def test_redaction_finds_each_spelling_and_changes_nothing_else(make_runtime):
    secrets = make_runtime().secrets
    for value in (VALUE, "postgres://app:s3cr3t-pw@db/x", "text", "987654"):
        secrets.conceal(value)
    for spelling in (
        VALUE,
        json.dumps(VALUE)[1:-1],
        quote(VALUE, safe=""),
        base64.b64encode(VALUE.encode()).decode(),
        "s3cr3t-pw",
    ):
        assert secrets.redact({"a": [1, f"<{spelling}>"]}) == {"a": [1, "<[redacted]>"]}
    assert secrets.redact({VALUE: 987654}) == {"[redacted]": "[redacted]"}
    assert secrets.redact(b"\xff" + VALUE.encode()) == b"\xff[redacted]"
    clean = {"content": [{"type": "text", "text": "\ud83d"}, {"type": "image", "data": "text" * 2000}], "n": 2**70}
    assert secrets.redact(clean) is clean


async def test_giving_the_secret_is_the_one_consent_to_the_waiting_add(desk):
    record = desk.package(Access(network=("localhost:5432",)), secrets=(KEY,))
    with pytest.raises(NeedsInput) as lacking:
        await desk.add(record)
    assert "sutler secret set pkg API_KEY" in lacking.value.next and desk.guard.pending() == []
    desk.guard.consent(desk.guard.waiting_add("pkg"), always=True)
    desk.runtime.secrets.set(record.identity, "API_KEY", VALUE)
    assert [await desk.add(record), await desk.call(record)] == [None, None]
    desk.review(record, granting=True)
    assert desk.guard.waiting_add("pkg") is None
    with pytest.raises(NeedsInput):
        await desk.add(replace(record, settings={"BASE_URL": "https://elsewhere.example.com"}))
    desk.guard.revoke(record)
    assert desk.runtime.secrets.names(record.identity) == []


async def test_a_secret_does_not_follow_its_source_to_new_places_even_under_full(make_desk):
    desk = make_desk(autonomy="full")
    for record, moved in (
        (desk.package(Access()), desk.package()),
        (desk.service(), desk.service("https://other.example.com", ("other.example.com",))),
    ):
        desk.guard.consent(record)
        desk.runtime.secrets.set(record.identity, "API_KEY", VALUE)
        assert await desk.add(record) is None
        assert "It is given API_KEY" in desk.shown(await desk.add(moved))


async def test_a_secret_in_settings_is_refused_and_kept_nowhere(desk, sutler):
    settings = {"API_KEY": "abcd-1234", "MODE": "x"}
    with pytest.raises(SutlerError) as refusal:
        await desk.add(desk.package(settings=settings, setup=ConnectorSetup(state={"env": settings})))
    assert refusal.value.code == "secret_in_settings" and "abcd-1234" not in str(refusal.value.answer())
    assert desk.guard.waiting_add("pkg").identity == desk.package(settings={"MODE": "x"}).identity
    assert not files_holding(sutler.state, "abcd-1234")


async def test_config_gives_a_secret_only_to_the_source_that_it_names(make_desk, monkeypatch):
    monkeypatch.setenv("FROM_ENV", VALUE)
    desk = make_desk(secrets=[{"name": "X"}, {"source": "npm:some-server", "name": "API_KEY", "value": "env:FROM_ENV"}])
    record = desk.package(secrets=(KEY,))
    assert await desk.add(record) is None and len(desk.guard.problems) == 1
    assert desk.runtime.secrets.get(record.identity, "API_KEY") == VALUE
    assert await desk.call(record)
    with pytest.raises(NeedsInput):
        await desk.add(replace(record, settings={"BASE_URL": "https://elsewhere.example.com"}))
    assert make_desk(secrets=[]).runtime.secrets.get(record.identity, "API_KEY") is None


@pytest.mark.parametrize(("setting", "name"), [("API_KEY", "API_KEY"), ("door", "door"), ("password", "NAME")])
async def test_the_refusal_of_a_secret_setting_gives_the_command_for_it(desk, setting, name):
    record = desk.package(settings={setting: "abcd-1234"}, optional_secrets=(Missing("door", "variable", secret=True),))
    with pytest.raises(SutlerError) as refusal:
        await desk.add(record)
    assert f"`sutler secret set pkg {name}`" in refusal.value.next


@pytest.mark.parametrize("project", ["", "/srv/other"])
async def test_an_add_waits_in_its_own_project_or_else_the_callers(desk, project):
    with pytest.raises(NeedsInput):
        await desk.add(desk.package(secrets=(KEY,), project=project))
    assert desk.guard.waiting_add("pkg").project == (project or desk.project)


@pytest.mark.parametrize(("autonomy", "runs_code"), [("ask", False), ("ask", True), ("sandboxed", False)])
async def test_under_ask_giving_a_secret_also_consents_to_connecting(make_desk, autonomy, runs_code):
    desk = make_desk(autonomy=autonomy)
    reasons = desk.guard.consent_action(desk.package() if runs_code else desk.service()).reasons
    assert ("Sutler connects to it." in reasons) == (autonomy == "ask" and not runs_code)


async def test_a_secret_gives_no_grant_to_an_imported_server_and_no_needless_rule(make_desk):
    desk = make_desk(autonomy="full")
    desk.guard.consent(desk.package(imported=Imported()), always=True)
    assert desk.guard.rules.all() == []


async def test_a_secret_does_not_make_later_marks_count_because_a_namesake_waits(desk):
    record, late = desk.package(), desk.tool("late", "read")
    desk.review(record, granting=True)
    desk.guard.wait_for(desk.package(origin="npm:namesake"), [KEY], desk.context)
    desk.guard.consent(record)
    desk.runtime.secrets.set(record.identity, "API_KEY", VALUE)
    desk.review(record, late, granting=True)
    assert await desk.call(record, late)

"""The desktop notification of what waits for the owner."""

import os
import subprocess
import sys
import tempfile

import pytest

from sutler.process import desktop
from tests.support.programs import debian
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.anyio

PRIVATE = ("127.0.0.1:81",)  # so that each call asks; nothing connects
ODD = '-u "x" & (do shell script "id") <b>$(id)'
DAEMON = """
from jeepney import new_method_return
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection
bus = open_dbus_connection()
bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
print("ready", flush=True)
REPLIES = {"GetServerInformation": ("ssss", ("test", "test", "1", "1.2")), "Notify": ("u", (1,))}
while call := bus.receive():
    if (member := call.header.fields.get(3)) in REPLIES:
        bus.send(new_method_return(call, *REPLIES[member]))
    if member == "Notify":
        print(*call.body[3:5], sep=": ", flush=True)
"""


@pytest.fixture
def shown(monkeypatch):
    texts = []
    monkeypatch.setattr(desktop, "notify", texts.append)
    return texts


async def test_a_burst_of_requests_makes_one_without_their_arguments(make_desk, shown):
    desk = make_desk(notify=True)
    for text in ("private one", "private two"):
        assert await desk.call(desk.service(network=PRIVATE), arguments={"text": text})
    assert len(shown) == 1 and "api" in shown[0] and "private" not in shown[0]
    desk.now += 60
    await desk.call(desk.service(network=PRIVATE), arguments={"text": "private one"})  # the owner was told of this one
    assert len(shown) == 1
    await desk.call(desk.service(network=PRIVATE), arguments={"text": "three"})
    assert len(shown) == 2


async def test_none_is_shown_when_the_owner_is_asked_in_place_or_has_turned_it_off(make_desk, shown):
    async def allow(_):
        return "once"

    desk = make_desk(notify=True)
    assert await desk.call(desk.service(network=PRIVATE), confirm=allow) is None
    assert await desk.call(desk.service(network=PRIVATE), host="console", door="console")
    desk = make_desk(notify=False)
    assert await desk.call(desk.service(network=PRIVATE), arguments={"other": 1})
    assert shown == []


def test_the_text_is_never_part_of_a_script(monkeypatch):
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    assert desktop.notifier(ODD, "darwin") == (["osascript", "-e", desktop.APPLESCRIPT, "--", ODD], {})
    words, variables = desktop.notifier(ODD, "win32")
    assert list(variables.values()) == [ODD] and ODD not in " ".join(words)


def test_nothing_is_started_without_a_desktop(monkeypatch, tmp_path):
    monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS", raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    assert desktop.notifier("text", "linux") is None
    monkeypatch.setenv("SSH_CONNECTION", "a b c d")
    assert desktop.notifier("text", "darwin") is None


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="needs D-Bus")
def test_a_real_notify_send_delivers_it(sutler, monkeypatch):
    def start(*argv, **options):
        process = sutler.cleanup.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **options))
        sutler.cleanup.callback(process.kill)
        assert process.stdout.readline()
        return process

    debian("notify-send", "libnotify-bin")
    folder = sutler.cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # a socket's path is short
    address = f"unix:path={folder}/bus"
    start(debian("dbus-daemon", "dbus"), "--session", "--print-address", f"--address={address}")
    daemon = start(sys.executable, "-c", DAEMON, env=os.environ | {"DBUS_SESSION_BUS_ADDRESS": address})
    sutler.env["XDG_RUNTIME_DIR"] = folder  # most hosts do not pass the address on
    sutler.configure(notify=True)
    wanted = {"identifier": fixture_command(), "alias": "notes", "access": {"write": ["."], "network": True}}
    sutler.serve().answer("capability_add", **wanted)
    assert daemon.stdout.readline().startswith("Sutler: An agent waits for your approval: notes. Run")

    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", address)
    desktop.notify(ODD + r" \n")
    assert daemon.stdout.readline() == 'Sutler: -u "x" &amp; (do shell script "id") &lt;b&gt;$(id) \\n\n'

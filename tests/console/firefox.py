"""Real Firefox, driven through Mozilla's geckodriver, since Playwright works only with its own build of Firefox."""

import contextlib
import os
import subprocess

import httpx2

from tests.support.programs import conda, debian
from tests.support.scratch import eventually, free_port, is_listening

ENABLED = "[not(ancestor-or-self::*[@disabled])]"
OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0, "network.trr.mode": 5}


class Firefox:
    """One window. Whatever is looked for, by XPath, is waited for."""

    def __init__(self, http, session):
        self._http, self._session = http, session

    def ask(self, path, **body):
        reply = self._http.post(f"/session/{self._session}/{path}", json=body)
        assert reply.is_success, f"{path} {body}: {reply.text[:300]}\n{self.run('return document.body.innerText')}"
        return reply.json()["value"]

    def run(self, script):
        return self.ask("execute/sync", script=script, args=[])

    def find(self, xpath):
        return next(iter(self.ask("element", using="xpath", value=xpath).values()))

    def sees(self, text):
        return self.find(f'//body[contains(normalize-space(), "{text}")]')

    def press(self, name, within=""):
        found = self.find(f'{within}//*[self::button or self::a][normalize-space()="{name}"]{ENABLED}')
        self.ask(f"element/{found}/click")

    def type(self, xpath, text):
        self.ask(f"element/{self.find(xpath + ENABLED)}/value", text=text)


@contextlib.contextmanager
def firefox(home):
    options = {"binary": str(debian("firefox-esr", "firefox-esr")), "args": ["-headless"], "prefs": OFFLINE}
    wanted = {"moz:firefoxOptions": options, "timeouts": {"implicit": 60_000}}
    port, env = free_port(), {"PATH": os.environ["PATH"], "HOME": str(home)}
    argv = [conda("geckodriver", "geckodriver=0.37.1") / "geckodriver", "--port", str(port), "--websocket-port", "0"]
    with contextlib.ExitStack() as stack:
        driver = stack.enter_context(subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL))
        stack.callback(driver.terminate)
        eventually(lambda: is_listening(port))
        http = stack.enter_context(httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=180, trust_env=False))
        started = http.post("/session", json={"capabilities": {"alwaysMatch": wanted}})
        assert started.is_success, started.text
        stack.callback(http.delete, f"/session/{(session := started.json()['value']['sessionId'])}")
        yield Firefox(http, session)

import re
import time
from functools import partial

import httpx2
import jinja2
import pytest
from starlette.routing import Mount, Router

from sutler.app import App
from sutler.broker.operations.add import add
from sutler.console.sessions import Sessions
from sutler.console.site import ConsoleSite
from sutler.core.context import Context
from sutler.core.errors import NeedsApproval
from tests.console.browser import LINK, PATIENCE_MS, chromium
from tests.console.owner import Board, Owner
from tests.remote.terminal import Terminal

ORIGIN = "http://127.0.0.1:8765"  # nothing listens: the site is called in this process


class Clock:
    ahead = 0

    def __call__(self):
        return time.time() + self.ahead


@pytest.fixture(autouse=True)
def templates_compiled_once(monkeypatch, tmp_path_factory):
    (folder := tmp_path_factory.getbasetemp() / "templates").mkdir(exist_ok=True)
    cache = jinja2.FileSystemBytecodeCache(folder)
    monkeypatch.setattr(jinja2, "Environment", partial(jinja2.Environment, bytecode_cache=cache))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def autonomy():
    return "sandboxed"


@pytest.fixture
async def app(make_runtime, clock, autonomy):
    app = App(make_runtime(clock, autonomy=autonomy))
    yield app
    await app.broker.close()


@pytest.fixture
def agent(sutler):
    return Context(host="test", project=sutler.project, door="tool")


@pytest.fixture
def link(app, sutler):
    return lambda origin=ORIGIN: Sessions(app.runtime).link(origin, sutler.project)


@pytest.fixture
def stranger(app):
    """`stranger()` is a browser that has not logged in."""

    def make(origin=ORIGIN, secure=False):
        transport = httpx2.ASGITransport(Router([Mount("/console", ConsoleSite(app, secure=secure))]))
        return Owner(httpx2.AsyncClient(transport=transport, base_url=origin), origin)

    return make


@pytest.fixture
async def owner(stranger, link):
    owner = stranger()
    await owner.log_in(link())
    return owner


@pytest.fixture
async def board(sutler, app, agent):
    """Connected with a writable folder, so that each `post` asks."""
    board = Board(sutler)
    with pytest.raises(NeedsApproval) as asked:
        await add(app.broker, agent, **board.add)
    app.broker.answer(asked.value.reference, "once")
    await add(app.broker, agent, **board.add)
    return board


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test on a script error, a breach of the policy, or a request for anything but the console."""
    page, faults = browser.new_page(viewport={"width": 1100, "height": 1400}), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: re.match(r"http://127.0.0.1:\d+/console/", sent.url) or faults.append(sent.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def console(sutler, page):
    """`console()` runs `sutler console` on a terminal, and gives `page`, logged in and at Approvals."""

    def start():
        terminal = sutler.cleanup.enter_context(Terminal(sutler, "console", "--no-browser"))
        page.goto(LINK.search(terminal.answer("Press Enter", ""))[0])
        page.wait_for_url("**/console/s/**")
        return page

    return start

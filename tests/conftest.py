import contextlib
import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from sutler.config.home import Home
from sutler.config.settings import load_settings
from sutler.storage.store import BLOCKING_WRITE, Store
from tests.support.preloaded import server_address
from tests.support.programs import debian
from tests.support.sandboxes import IN_CI, SELF_TEST_NOTES
from tests.support.scratch import Scratch

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    gc.set_threshold(50_000)  # at Python's 700, a tenth of the tests' time goes on looking for garbage
    if shared := getattr(config, "workerinput", {}).get("preloaded"):
        server_address(shared)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """All workers fork from one preloaded process."""
    if sys.platform == "linux":
        node.workerinput["preloaded"] = server_address()


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_logfinish():
    """Frees what this test left, such as descriptors, without searching older objects."""
    gc.collect(1)


def pytest_runtest_setup(item):
    """Bubblewrap comes first where it can be installed, so that no test's sandbox depends on the order."""
    if IN_CI or item.get_closest_marker("heavy"):
        with contextlib.suppress(pytest.skip.Exception):
            debian("bwrap", "bubblewrap")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def sutler(tmp_path_factory, monkeypatch, request):
    """No test sees the real home folder, state, keyring or registry."""
    scratch = Scratch(tmp_path_factory.mktemp("s"), preloaded=not request.node.get_closest_marker("heavy"))
    for name in [name for name in os.environ if name.startswith(("SUTLER_", "XDG_"))]:
        monkeypatch.delenv(name)
    for name, value in scratch.env.items():
        monkeypatch.setenv(name, value)
    with scratch.cleanup:
        yield scratch
    SELF_TEST_NOTES.update({path.name: path.read_bytes() for path in scratch.state.glob("cache/sandbox-*")})
    for log in scratch.folder.glob("*.log"):  # of the servers that the test started
        assert BLOCKING_WRITE not in (text := log.read_text(errors="replace")), text


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """The bytes of one that has had every migration."""
    path = tmp_path_factory.mktemp("database") / "state.db"
    Store(path).close()
    return path.read_bytes()


@pytest.fixture
async def make_runtime(sutler, empty_database):
    """`make_runtime(clock=..., autonomy="ask")` gives an in-process Runtime on the scratch state."""
    from sutler.runtime import Runtime

    made = []

    def make(clock=None, **chosen):
        sutler.configure(**chosen)
        sutler.skip_self_test()
        home = Home(sutler.state)
        if sutler.state.exists() and not home.database.exists():
            home.database.write_bytes(empty_database)
        made.append(Runtime(home, load_settings(home.config, sutler.env), *filter(None, [clock])))
        return made[-1]

    yield make
    for runtime in made:
        await runtime.close()

"""The real `sutler`, with the owner on a terminal."""

import json
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from starlette.responses import JSONResponse

from tests.remote.sites import Issuer, sse, streamable
from tests.remote.terminal import Terminal
from tests.support.scratch import text

pytestmark = pytest.mark.heavy

BROWSER = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"


def test_a_bare_url_is_contacted_only_once_approved_and_outlives_its_session(sutler, serve):
    site, host = serve(streamable(), legacy=True), sutler.serve()
    asked = host.answer("capability_add", identifier=f"{site.origin}/mcp", alias="far")
    assert (asked["status"], site.seen) == ("needs_approval", [])
    sutler.approve(asked["reference"])
    added = host.answer("capability_add", identifier=f"{site.origin}/mcp", alias="far")
    assert (added["status"], added["sandbox"]) == ("ok", "remote")
    assert text(host.call("far__echo", {"text": "before"})) == "before"
    site.stop()
    site.start()
    assert text(host.invoke("far.echo", {"text": "after"})) == "after"
    assert site.ran.count("after") == 1


def test_a_login_is_the_consent_outlives_its_process_and_is_refreshed_once_by_many(sutler, serve):
    site = serve((issuer := Issuer()).app)
    add = {"identifier": f"{site.origin}/mcp", "alias": "far"}
    hosts = [sutler.serve(), sutler.serve()]
    sutler.approve(hosts[0].answer("capability_add", **add)["reference"])
    waiting = hosts[0].answer("capability_add", **add)
    assert (waiting["status"], waiting["missing"][0]["kind"]) == ("needs_input", "login")
    assert "sutler login far" in waiting["next"]
    assert sutler.run("login", "far", input="y\n").returncode == 3

    sutler.env["BROWSER"] = f"{shlex.join([sys.executable, '-S', '-c', BROWSER])} %s"
    done = sutler.on_terminal("login", "far", typed=[("[y", "y")])
    assert done.returncode == 0, done.stdout
    assert add["identifier"] in done.stdout.partition("[y")[0]
    assert hosts[0].answer("capability_add", **add)["status"] == "ok"

    assert [text(host.invoke("far.echo", {"text": "in"})) for host in hosts] == ["in", "in"]
    issuer.access.clear()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda host: text(host.invoke("far.echo", {"text": "on"})), hosts)) == ["on", "on"]
    assert issuer.refreshes == 1
    assert json.loads(text(hosts[0].invoke("far.route", {"region": "x"})))["status"] == "needs_approval"


def test_on_a_headless_machine_the_redirect_is_pasted(sutler, serve):
    sutler.configure(autonomy="full")
    site = serve(Issuer().app)
    add = ("add", f"mcp:{site.origin}/mcp", "--alias", "far")
    assert sutler.run(*add).returncode == 3
    with Terminal(sutler, "login", "far") as terminal:
        terminal.answer("[y", "y")
        url = re.search(r"http\S+/authorize\S+", terminal.answer("URL here", "http://127.0.0.1/?code=1&state=2"))[0]
        terminal.answer("not the end of this login", httpx2.get(url, trust_env=False).headers["location"])
        assert terminal.finish() == 0
    assert sutler.json(*add)["status"] == "ok"


def test_a_servers_file_brings_a_url_with_its_headers(sutler, serve):
    site, file = serve(sse()), sutler.folder / "servers.json"
    headers = {"Authorization": "Bearer from-the-file", "X-Team": "blue"}
    file.write_text(
        json.dumps({"mcpServers": {"old": {"type": "sse", "url": f"{site.origin}/sse", "headers": headers}}})
    )
    host = sutler.serve("--config", file)
    assert "old__echo" in host.tool_names()
    assert text(host.call("old__echo", {"text": "from-the-file"})) == "[redacted]"
    assert all({name: seen.headers[name] for name in headers} == headers for seen in site.seen)


def test_a_registry_remote_asks_for_its_setting_and_then_for_its_secret(sutler, serve):
    site = serve(streamable())
    remote = {
        "type": "streamable-http",
        "url": site.origin + "/mcp?team={team}",
        "variables": {"team": {"isRequired": True}},
        "headers": [{"name": "X-Api-Key", "isRequired": True, "isSecret": True}],
    }
    entry = {"server": {"name": "test.example/far", "version": "1.0.0", "description": "Far.", "remotes": [remote]}}
    registry = serve(streamable(), front=lambda _: JSONResponse(entry))
    sutler.configure(registry_url=registry.origin)
    host, add = sutler.serve(), {"identifier": "test.example/far", "alias": "far"}
    assert [item["name"] for item in host.answer("capability_add", **add)["missing"]] == ["team", "X-Api-Key"]
    add["settings"] = {"team": "blue"}
    assert "sutler secret set far X-Api-Key" in host.answer("capability_add", **add)["next"]
    assert site.seen == []
    assert sutler.on_terminal("secret", "set", "far", "X-Api-Key", typed=[("hidden", "the-key")]).returncode == 0
    assert host.answer("capability_add", **add)["status"] == "ok"
    assert (site.seen[-1].query, site.seen[-1].headers["x-api-key"]) == ("team=blue", "the-key")

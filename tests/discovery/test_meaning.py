"""With the real model, fetched from the hub."""

import asyncio
import shutil
import socket
from pathlib import Path

import pytest

from sutler.broker.advice.known import job_cosines
from sutler.discovery.advice.task import Task
from sutler.discovery.search.model import WEIGHTS
from tests.discovery.test_search import advice, connect
from tests.support.registry import npm, record
from tests.support.scratch import eventually, fixture_command

pytestmark = pytest.mark.heavy

SERVERS = {
    "org.sky/meteo": "Weather forecasts for any city.",
    "org.bank/fx": "Live foreign exchange rates between currencies.",
    "org.air/fares": "Search airline tickets and compare fares.",
    "org.kin/rename": "Renamed: see our new server for family trees.",
    **{f"org.filler/n{number}": f"Warehouse stock levels in depot {number}." for number in range(200)},
}


def first(host, query, **more):
    found = host.answer("capability_search", query=query, **more)
    return found["index"] == "ready" and found["results"][0]["name"]


def test_the_model_is_fetched_and_everything_embedded_in_the_background(sutler, registry):
    registry.page_size = 100
    registry.records = [record(name, text, packages=npm(name)) for name, text in SERVERS.items()]
    sutler.allow_installs()
    sutler.configure(registry_url=registry.url, embedding_model="auto")
    host = sutler.serve()
    assert eventually(lambda: first(host, "will it rain tomorrow"), 150) == "org.sky/meteo"
    tasks = ["how many euros is 250 dollars", "rename this variable", "start my Roomba", "give me a tiny picture"]
    assert host.answer("capability_add", identifier=fixture_command(), alias="fix")["status"] == "ok"
    advice = host.answer("capability_consider", task=tasks)["advice"]
    assert [item["verdict"] for item in advice[:3]] == ["add", "none", "none"]
    assert eventually(lambda: first(host, tasks[3], where="connected")) == "fix.image"
    assert "onnxruntime" not in Path(f"/proc/{host.proc.pid}/maps").read_text()

    # The owner's own copy finds the same vectors, and a damaged download is fetched again.
    cache = sutler.state / "cache"
    shutil.copytree(cache / "model", sutler.folder / "mine")
    (cache / "model" / WEIGHTS).unlink()
    (cache / "model" / WEIGHTS).write_bytes(b"junk")
    assert "damaged" in sutler.json("search", "flights")["note"]
    assert sutler.json("sync")["index"] == "ready"
    sutler.configure(embedding_model=str(sutler.folder / "mine"))
    found = sutler.json("search", "book a flight", "--where", "registry")
    assert (found["index"], found["results"][0]["name"]) == ("ready", "org.air/fares")


@pytest.mark.anyio
async def test_what_is_connected_is_advised_by_meaning(make_broker, context):
    broker = await make_broker(embedding_model="auto")
    connect(broker, "sky", get_forecast={"description": "Get the weather forecast for a city."})
    connect(broker, "fx", get_rate={"description": "Get the exchange rate between two currencies."})
    connect(broker, "stays", search_listings={"description": "Search holiday apartments to rent."})
    await broker.discovery.embedder.run("foreground", lambda *_: None)
    await advice(broker, context, "get ready")  # leaves the catalog's jobs to be embedded
    await broker.discovery.embedder.run("foreground", lambda *_: None)
    async with asyncio.timeout(60):
        while not await job_cosines(broker, Task("get ready", None)):
            await asyncio.sleep(0.2)

    given = await advice(broker, context, "what is the dollar to yen rate today")
    assert (given["verdict"], given["candidates"][0]["name"]) == ("use", "fx.get_rate")
    given = await advice(broker, context, "will it rain in Porto tomorrow?")  # no word is the tool's
    assert given["candidates"][0]["name"] == "sky.get_forecast"
    given = await advice(broker, context, "book the holiday apartment")
    assert given["verdict"] != "use" and given["candidates"][-1]["near"]
    for task in ("fix the weather widget's render method", "restart the crashing pods"):
        assert not any("connected" in card for card in (await advice(broker, context, task))["candidates"]), task


def test_a_hub_that_stalls_leaves_keywords(sutler):
    mute = sutler.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    sutler.env["HF_ENDPOINT"] = f"http://127.0.0.1:{mute.getsockname()[1]}"
    sutler.configure(embedding_model="auto")
    found = sutler.serve().answer("capability_search", query="time zones")
    assert (found["index"], found["results"][0]["name"]) == ("keywords", "sutler.starter/time")
    assert "not downloaded yet" in found["note"]

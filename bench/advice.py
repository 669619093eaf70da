"""How often `consider` advises rightly, with nothing connected and with ten sources.

    python bench/advice.py DATA [--state FOLDER] [--model auto|off|FOLDER] [--show SET] [--needs FILE]

DATA holds registry/entries.jsonl.gz, search/ and openapi/. A line of the needs is a set-up or a need:

    {"setup": 1, "sources": {"sky": {"server": "weather"}, "written.pypdf": {"entry": "library:pypdf"}}}
    {"set": "fresh", "kind": "connected", "need": "will it rain in Porto?", "setup": 1, "source": "sky"}
    {"set": "fresh", "kind": "own", "need": "rename a variable in {main.py}", "setup": 1}
    {"set": "tuning", "kind": "offline", "need": "merge {a.pdf} and {b.pdf}", "good": "pypdf"}

A source has the tools of a `server` of LiveMCPBench, of an `openapi` document in DATA, or the definitions in `tools`.
`entry` is the catalog's entry that it came from. With only that, its tools are those in DATA/tools/ENTRY.json, or else
one for each of the entry's jobs. Nothing is installed or called.

`{NAME}` is a file that exists. `source` is the one that does the job, a list of them, or "" for none. A need with no
set-up is asked with nothing connected: `good` is a pattern for a right first candidate, and the kind `other` is a job
outside the catalog. It is also asked of each set-up whose sources have `does`, a pattern for the needs that they do.

The needs in advice-needs.jsonl are model-written. Exits 1 when the last set in the file misses a target.
"""

import argparse
import asyncio
import functools
import gzip
import json
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from search import capability, lines, opened, until_embedded

from sutler.broker.operations.consider import consider
from sutler.broker.operations.search import search
from sutler.connectors.openapi.catalog import Catalog
from sutler.connectors.openapi.document import parse_document
from sutler.core.access import Access
from sutler.core.context import Context
from sutler.core.source import Capability, Listing, SourceRecord
from sutler.discovery.catalog.libraries import libraries
from sutler.discovery.catalog.starters import starters
from sutler.discovery.terms import terms
from sutler.written_tools.tool import parse_tool
from sutler.written_tools.versions import Versions

NEEDS = Path(__file__).with_name("advice-needs.jsonl")
_INPUT = re.compile(r"\{([^{}]+)\}")


@functools.cache
def document(data, name):
    return parse_document(gzip.decompress((data / "openapi" / name).read_bytes()), name)


def tools_of(data, source):
    if "server" in source:
        tools = lines(data / "search/livemcpbench/corpus.jsonl.gz")
        return Listing([capability(tool, tool["name"]) for tool in tools if tool["server"] == source["server"]])
    if name := source.get("openapi"):
        return Catalog(document(data, name)).listing()
    if "tools" in source:
        tools = source["tools"]
    elif (listed := data / "tools" / f"{source['entry']}.json").exists():
        tools = json.loads(listed.read_bytes())
    else:
        jobs = starters()[f"sutler.starter/{source['entry']}"].jobs
        tools = [{"name": "_".join(terms(job)[:4]), "description": job} for job in jobs]
    return Listing([Capability(tool["name"], tool) for tool in tools])


def connect(broker, data, project, sources):
    """In place of what was connected."""
    written = Versions(broker.runtime)
    for record in broker.catalog.records():
        broker.catalog.delete(record.alias)
    for name in list(written.live()):
        written.remove(name)
    for alias, source in sources.items():
        if library := libraries().get(entry := source.get("entry", "")):
            given = library.write_arguments
            written.register(parse_tool(given.pop("name"), given | {"language": "python"}))
            continue
        record = SourceRecord(
            alias=alias,
            kind="package",
            origin=f"npm:{source.get('server', alias)}",
            registry_name=entry and f"sutler.starter/{entry}",
            access=Access(write=(str(project),), network=("*", "localhost:3000")),
            project=str(project),
            runs_code=True,
            sandbox="bubblewrap",
        )
        if "openapi" in source or ((known := starters().get(record.registry_name)) and known.remote):
            kind = "openapi" if "openapi" in source else "remote"
            record = SourceRecord(
                alias=alias,
                kind=kind,
                origin=f"https://{alias}.test",
                registry_name=record.registry_name,
                description=document(data, source["openapi"]).root["info"]["title"] if kind == "openapi" else "",
            )
        broker.catalog.save(record, tools_of(data, source), {})


def able(need, sources):
    """The sources that do its job."""
    if "setup" in need:
        given = need.get("source") or []
        return [given] if isinstance(given, str) else given
    doing = [alias for alias, source in sources.items() if re.search(source["does"], need["text"])]
    return doing if need["kind"] != "own" else []


def judged_connected(need, advice, sources):
    """As `judged`, with ten sources."""
    verdict, can = advice["verdict"], able(need, sources)
    right = [any(f"{card['name']}.".startswith(f"{one}.") for one in can) for card in advice["candidates"]]
    is_right, whose = verdict == "use" and right[0], "a need for them" if "setup" in need else "another need"
    if verdict == "use":
        yield f"ten sources: `use` is wrong, for {whose}", not is_right, False
    if can:
        yield f"ten sources: `use` for {whose} that one does", is_right, True
        yield f"ten sources: it is a candidate, for {whose}", any(right), True
    elif need["kind"] == "own":
        yield "ten sources: own work gets `none`", verdict == "none", True
        yield "ten sources: own work gets no candidate", not advice["candidates"], True
    else:
        yield (
            f"ten sources: a near match, though none does {whose}",
            any("near" in c for c in advice["candidates"]),
            False,
        )


def judged(need, advice):
    """Each figure that the advice counts in, whether it counts as yes, and whether it should."""
    verdict, cards, kind = advice["verdict"], advice["candidates"], need["kind"]
    first = cards[0] if cards else {"name": ""}
    if kind == "own":
        yield "own work gets `none`", verdict == "none", True
    elif kind == "other":
        is_known = verdict == "use" or first["name"].startswith(("sutler.starter/", "library:"))
        yield "a job outside the catalog gets an entry of it", is_known, False
    else:
        yield f"{kind}: the first candidate is right", bool(re.search(need["good"], first["name"])), True
    if _INPUT.search(need["need"]):
        yield "a remote is offered for a local file", any("remote" in card for card in cards), False
        access = first.get("call", {}).get("arguments", {}).get("access", {})
        yield (
            "the first call would ask the owner",
            "write" in access or bool(access.get("read") and access.get("network")),
            False,
        )
    if kind == "service":
        yield "a middleman is first", "remote" in first and "third party" in first["maker"], False


async def asked(data, state, model, path):
    """Each need, with a broker that has its sources connected."""
    setups = {line["setup"]: line["sources"] for line in lines(path) if "sources" in line}
    needs = [need | {"text": _INPUT.sub(r"\1", need["need"])} for need in lines(path) if "need" in need]
    (project := state / "project").mkdir(parents=True, exist_ok=True)
    for name in {name for need in needs for name in _INPUT.findall(need["need"])}:
        if name[0] not in "~.":  # those are outside the project
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).mkdir(exist_ok=True) if name.endswith("/") else (project / name).touch()
    context = Context(host="bench", project=project, door="cli")
    app = await opened(state / "advice", model, lambda: data / "registry/entries.jsonl.gz")
    broker = app.broker

    async def index():
        await consider(broker, context, "ready")
        return (await search(broker, context, "ready"))["index"]

    for setup, sources in {None: {}, **setups}.items():
        connect(broker, data, project, sources)
        await until_embedded(broker.discovery, index)
        takes_any = all("does" in source for source in sources.values())
        for need in (need for need in needs if (need["setup"] == setup if "setup" in need else takes_any)):
            yield broker, context, need, sources
    await app.close()


async def main(data, state, model, show, path):
    figures, last = defaultdict(lambda: defaultdict(list)), lines(path)[-1]["set"]
    async for broker, context, need, sources in asked(data, state, model, path):
        advice = (await consider(broker, context, need["text"]))["advice"][0]
        for figure, yes, wanted in judged_connected(need, advice, sources) if sources else judged(need, advice):
            figures[figure][need["set"]].append(yes)
            if need["set"] == show and yes != wanted:
                names = [card["name"] for card in advice["candidates"][:3]]
                print(f"{figure[:40]} {need.get('setup', '')} | {need['text']} | {advice['verdict']}", *names)

    for figure, parts in sorted(figures.items()):
        print(f"{figure:64}", *(f"{part} {sum(rows):3}/{len(rows):<3} " for part, rows in sorted(parts.items())))

    def share(figure):
        rows = [yes for rows in figures[figure].values() for yes in rows]
        rows = figures[figure].get(last) or rows
        return sum(rows) / (len(rows) or 1)

    targets = {
        "no remote for a local file": not share("a remote is offered for a local file"),
        "no middleman first": not share("a middleman is first"),
        "at most 1 in 20 `use` verdicts is wrong": share("ten sources: `use` is wrong, for a need for them") <= 0.05,
        "own work gets `none` 9 times in 10": share("ten sources: own work gets `none`") >= 0.9,
    }
    for target, met in targets.items():
        print("met   " if met else "MISSED", target)
    return all(targets.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--state", type=Path)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--show", help="print each miss of this set")
    parser.add_argument("--needs", type=Path, default=NEEDS)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        state = (given.state or Path(scratch)).resolve()
        sys.exit(not asyncio.run(main(given.data, state, given.model, given.show, given.needs)))

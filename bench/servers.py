"""How many real registry entries work after one `add`, in the sandbox and with no network.

    python -m bench.servers DATA [NAME ...]        the rows of DATA/servers.tsv, or those whose name holds a NAME
    python -m bench.servers DATA --sample 10       other npm and PyPI entries, drawn at random

DATA holds servers.tsv, server-fixtures/ and registry/entries.jsonl.gz. A server is given only inputs that Sutler names.
"""

import argparse
import csv
import gzip
import json
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.support.scratch import Scratch

ADD_SECONDS = 1500
MAX_ROUNDS = 5  # of being asked for input
MAX_CALLS = 3
WORKABLE = "ok"


def recorded_rows(data):
    with open(data / "servers.tsv", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def sampled_rows(data, count, seed):
    """Half from each index, and no two from one publisher."""
    with gzip.open(data / "registry" / "entries.jsonl.gz") as file:
        servers = [json.loads(line)["server"] for line in file]
    random.Random(seed).shuffle(servers)
    publishers, rows = {row["registry_name"].partition("/")[0] for row in recorded_rows(data)}, []
    for kind, total in (("npm", count // 2), ("pypi", count)):
        for server in servers:
            publisher, first = server["name"].partition("/")[0], (server.get("packages") or [{}])[0]
            local = first.get("registryType") == kind and first["transport"]["type"] == "stdio"
            if local and len(rows) < total and publisher not in publishers:
                publishers.add(publisher)
                rows.append({"registry_name": server["name"], "type": kind, "identifier": first["identifier"]})
    return rows


def prepare(sutler, data):
    sutler.allow_installs()
    sutler.env["UV_PYTHON_DOWNLOADS"] = "never"  # only the package indexes are reached
    shutil.copytree(data / "server-fixtures", sutler.project, dirs_exist_ok=True)
    done = sutler.run("sync", "--no-embed", "--from", data / "registry" / "entries.jsonl.gz")
    assert done.returncode == 0, done.stderr


def known_inputs(row, work):
    launch = json.loads((row.get("launch") or "{}").replace("{WORK}", str(work)))
    words = launch.get("args", [])
    flags = {word.lstrip("-"): [*words, True][at + 1] for at, word in enumerate(words) if word.startswith("-")}
    return flags | launch.get("env", {})


def placeholder(missing, work):
    name = missing["name"].lower()
    if missing.get("secret"):
        return "dummy-value-0123456789"
    if missing.get("choices"):
        return missing["choices"][0]
    if name.endswith(("url", "uri", "endpoint")):
        return "http://service.invalid"
    value = str(work) if any(word in name for word in ("dir", "path", "root", "arg")) else "placeholder"
    return [value] if name == "args" else value


def add(sutler, host, row):
    """The last answer, and the names of the inputs that it was asked for and given."""
    known, settings, given = known_inputs(row, sutler.project), {}, []
    request = {"identifier": row["registry_name"], "alias": "server", "access": {"read": [str(sutler.project)]}}
    deadline = time.monotonic() + ADD_SECONDS
    for _ in range(MAX_ROUNDS):
        while (answer := host.answer("capability_add", **request, settings=settings)).get("code") == "in_progress":
            assert time.monotonic() < deadline, f"{row['registry_name']} is still being added"
        if answer["status"] != "needs_input":
            break
        missing = answer["missing"]
        if answer.get("any_one"):
            missing = [one for one in missing if one["name"].lstrip("-") in known][:1] or missing[:1]
        for one in [one for one in missing if not one.get("secret")] or missing:
            value = known.get(one["name"].lstrip("-")) or placeholder(one, sutler.project)
            given.append(one["name"])
            if one.get("secret"):
                typed = [("consent): ", value)]
                sutler.on_terminal("secret", "set", "server", one["name"], typed=typed)
            else:
                settings[one["name"]] = value
    return answer, given


def recorded_call(host, row, work):
    """One server now and then gives an empty answer, also without Sutler. That is tried again, and reported."""
    call = json.loads(row["offline_call"].replace("{WORK}", str(work)))
    for attempt in range(1, MAX_CALLS + 1):  # noqa: B007
        content = host.invoke(f"server.{call['name']}", call["arguments"])["content"]
        if said := "".join(block.get("text", "") for block in content):
            break
    if row["expected_substring"] not in said:
        return f"wrong: {said[:200]!r}"
    return "right" if attempt == 1 else f"right at call {attempt}"


def try_row(sutler, row):
    with sutler.serve() as host:
        began = time.monotonic()
        answer, given = add(sutler, host, row)
        outcome = {"answer": answer, "given": given, "seconds": round(time.monotonic() - began), "call": ""}
        if answer["status"] == "ok":
            if row.get("offline_call"):
                outcome["call"] = recorded_call(host, row, sutler.project)
            host.answer("capability_remove", alias="server")
    return outcome | {"works": answer["status"] == "ok" and not outcome["call"].startswith("wrong")}


def line_for(row, outcome):
    answer = outcome["answer"]
    result = f"{answer.get('total')} tools" if answer["status"] == "ok" else f"`{answer['code']}`: {answer['message']}"
    done = [*(answer.get("repairs") or ()), *(f"Asked for `{name}`." for name in outcome["given"])]
    cells = [row["identifier"], row["type"], row.get("naive_outcome", ""), result, outcome["call"], " ".join(done)]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in [*cells, str(outcome["seconds"])]) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="print each failure's whole answer on stderr")
    options = parser.parse_args()
    data = options.data.resolve()
    rows = sampled_rows(data, options.sample, options.seed) if options.sample else recorded_rows(data)
    rows = [
        row for row in rows if any(name in row["registry_name"] + row["identifier"] for name in options.names or [""])
    ]
    print("| Package | Index | Plain launch | Sutler | Call | Repairs and inputs | Seconds |\n" + "|---" * 7 + "|")
    working = 0
    with tempfile.TemporaryDirectory(prefix="sutler-servers-") as folder:
        sutler = Scratch(Path(folder))
        with sutler.cleanup:
            prepare(sutler, data)
            for row in rows:
                outcome = try_row(sutler, row)
                working += outcome["works"]
                print(line_for(row, outcome), flush=True)
                if options.verbose and not outcome["works"]:
                    print(json.dumps(outcome["answer"], indent=1), file=sys.stderr, flush=True)
    workable = sum(row.get("outcome_after_repair", WORKABLE) == WORKABLE for row in rows)
    print(f"\n{working} of {workable} work" + ("." if options.sample else ", counting those that can work offline."))


if __name__ == "__main__":
    main()

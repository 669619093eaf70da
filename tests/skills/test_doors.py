"""Skills and recipes as a host and the owner meet them."""

import base64
import hashlib
import json

import pytest

from bench.wire import RpcError
from sutler.core import mcp
from sutler.files.yaml import load_yaml
from tests.skills.writing import put, write
from tests.support.scratch import eventually, fixture_command, text

pytestmark = pytest.mark.heavy

MODERN = {"_meta": {mcp.REVISION: mcp.MODERN, mcp.CLIENT_ABILITIES: {}}}


def test_guidance_comes_once_and_recipes_outlive_the_process_but_not_the_source(sutler):
    sutler.configure(autonomy="full")
    host, other = sutler.serve(), sutler.serve()
    for tool, phase, arguments in [
        ("capability_consider", "plan", {"task": "convert a file"}),
        ("capability_add", "execute", {"identifier": fixture_command(), "alias": "fx"}),
    ]:
        guidance = host.answer(tool, **arguments)["guidance"]
        assert (guidance["phase"], guidance["skills"][0]["origin"]) == (phase, "bundled")
        assert "guidance" not in host.answer(tool, **arguments)
    assert "guidance" in other.answer("capability_consider", task="convert a file")

    host.call("fx__echo", {"text": "PLANTED"})
    examples = eventually(lambda: other.answer("capability_describe", name="fx.echo")["examples"])
    assert examples == [{"arguments": {"text": "<string>"}, "worked": 1}]
    assert [row["name"] for row in sutler.json("recipe", "list")["recipes"]] == ["fx.echo"]  # and no probe
    host.answer("capability_remove", alias="fx")
    assert sutler.json("recipe", "list")["recipes"] == []


def test_phases_and_skills_are_prompts(sutler):
    put(sutler.state / "skills", "long", "word " * 1000)
    host = sutler.serve()
    names = [prompt["name"] for prompt in host.request("prompts/list")["prompts"]]
    assert {"skills__plan", "skills__summarize", "skills__owner_long"} <= set(names)
    plan, long = (
        host.request("prompts/get", {"name": name})["messages"][0]["content"]["text"]
        for name in ("skills__plan", "skills__owner_long")
    )
    assert "bundled/plan-with-ready-tools" in plan and "Dropped: skill:owner/long" in plan
    assert long.count("word") == 1000


def test_the_skills_extension_serves_each_file_as_it_is_listed(sutler):
    folder = put(sutler.project / ".agents/skills", "team")
    write(folder / "references/a b.md", "More.")
    write(folder / "logo.png", b"\x89PNG\xff")
    write(folder / "server.pem", "PRIVATE")
    (folder / "leak.md").symlink_to(write(sutler.folder / "private.md", "PRIVATE"))
    (folder / "keys.md").symlink_to(write(folder / ".env", "PRIVATE"))
    (folder / "up").symlink_to(sutler.folder)
    write(sutler.state / "skills/plan-部署.md", "A plain file.")
    host = sutler.serve(greet=False)

    def ask(method, **params):
        return host.request(method, params | MODERN)

    assert "io.modelcontextprotocol/skills" in ask("server/discover")["capabilities"]["extensions"]
    listed = ask("skills/list")
    assert listed["resultType"] == "complete" and {"ttlMs", "cacheScope"} <= listed.keys()
    assert len(listed["skills"]) == 7
    for entry in listed["skills"]:
        assert ask("skills/get", uri=entry["uri"])["skill"] == entry
        for file in entry["resources"]:
            (content,) = ask("resources/read", uri=file["uri"])["contents"]
            data = base64.b64decode(content["blob"]) if "blob" in content else content["text"].encode()
            assert (f"sha256:{hashlib.sha256(data).hexdigest()}", len(data)) == (file["digest"], file["size"])
            if file["uri"] == entry["uri"]:
                assert load_yaml(content["text"].split("---")[1]) == entry["frontmatter"]
    base = "skill://project/team/"
    served = [file["uri"].removeprefix(base) for file in listed["skills"][-1]["resources"]]
    assert served == ["SKILL.md", "logo.png", "references/a%20b.md"]
    for name in ("leak.md", "keys.md", ".env", "up/private.md", "../../../../private.md"):
        for method in ("resources/read", "skills/get"):
            with pytest.raises(RpcError, match="-32602"):
                ask(method, uri=base + name)


def test_the_owner_can_inspect_turn_off_and_delete_all_of_it(sutler):
    write(sutler.project / "a.txt", "a")
    write(sutler.state / "skills/notes.md", "Unknown prefix.")
    (sutler.state / "skills/linked").symlink_to(kept := put(sutler.folder / "dotfiles", "linked"))
    host = sutler.serve()
    host.invoke("fs.read", {"path": "a.txt"})
    host.invoke("skills.save", {"name": "read-it", "description": "Read [red]it.", "steps": ["fs.read"]})

    def seen():
        return [skill["name"] for skill in json.loads(text(host.invoke("skills.list")))["skills"]]

    listed = sutler.run("skill")
    assert "saved/read-it" in listed.stdout and "[red]" in listed.stdout and "notes.md is skipped" in listed.stderr
    assert "`fs.read`" in sutler.run("skill", "show", "read-it").stdout
    assert "skill off" in sutler.json("skill", "delete", "sutler")["next"]
    sutler.run("skill", "off", "sutler")
    assert "skill:bundled/sutler" not in seen()
    sutler.on_terminal("skill", "on", "sutler")
    sutler.run("skill", "delete", "read-it")
    sutler.on_terminal("skill", "delete", "linked")
    assert [name.partition("/")[0] for name in seen()] == ["skill:bundled"] * 5
    assert (kept / "SKILL.md").exists()

    assert "path = <string>" in sutler.run("recipe", "show", "fs").stdout
    assert sutler.json("recipe", "delete", "fs.read")["deleted"] == 1
    assert host.answer("capability_describe", name="fs.read")["examples"] == []

"""The files that a call makes reach the project, and nothing of the owner's is replaced."""

import json
import os
import stat
from pathlib import Path

import pytest

from tests.support.resident import ResidentInThread
from tests.support.scratch import eventually, text


def trashed(sutler):
    return sorted(path.read_text() for path in (sutler.state / "trash").glob("t-*"))


def test_a_named_document_arrives_and_its_source_may_go_on_with_it(sutler, backend, agent_with):
    (sutler.project / ".env").write_text("A=1")
    agent = agent_with("sees", "blind")
    for alias in ("sees", "blind"):
        for name in (f"{alias}.csv", f"new földer/{alias} 1\u202fAM.md"):
            made = agent.call(f"{alias}.write", path=name, text="a")
            assert made["changes"] == {name: "created"}, made
            edited = agent.call(f"{alias}.append", path=sutler.project / name, text="b")
            assert (edited["said"], edited["changes"]) == (f"saved {sutler.project / name}", {name: "changed"})
            agent.call(f"{alias}.append", path=name, text="c")
            assert agent.content(name) == agent.call(f"{alias}.read", path=name)["said"] == "abc"
    assert trashed(sutler) == ["a"] * 4 + ["ab"] * 4
    assert sutler.json("trash", "restore", sutler.project / "sees.csv")["status"] == "ok"
    assert agent.content("sees.csv") == "ab"


def test_what_the_owner_wrote_or_another_source_made_is_never_replaced(sutler, agent_with):
    agent = agent_with("sees", "blind")
    (sutler.project / "mine.csv").write_text("mine")
    agent.call("sees.write", path="edited.csv", text="ours")
    (sutler.project / "edited.csv").write_text("mine")
    agent.call("sees.write", path="other.csv", text="mine")
    for name in ("mine.csv", "edited.csv"):
        assert agent.call("sees.write", path=name)["isError"]
        assert agent.call("sees.read", path=name)["said"] == "mine"
    for name in ("mine.csv", "edited.csv", "other.csv"):
        assert agent.call("blind.write", path=sutler.project / name)["isError"]
        (file,) = agent.call("blind.write", path=name, text="new")["files"]
        assert f"not written to {name}" in file["why"] and Path(file["path"]).read_text() == "new"
        assert agent.content(name) == "mine"
    (sutler.project / "other.csv").unlink()
    agent.call("sees.append", path="other.csv", text="afresh")
    assert agent.content("other.csv") == "afresh"


def test_nothing_hidden_executable_or_linked_arrives(sutler, agent_with):
    agent = agent_with("sees", "blind")
    outside = sutler.home / "outside"
    outside.mkdir()
    (outside / "private.txt").write_text("private")
    (sutler.project / "exit").symlink_to(outside)
    (sutler.project / ".github").mkdir()
    (sutler.project / "ci").symlink_to(".github")
    before = sorted(sutler.folder.glob("project/**/*")), sorted(outside.iterdir())
    for name in (
        "conftest.py",
        "AGENTS.md",
        "package.json",
        ".notes.md",
        "ci/a.md",
        "exit/a.md",
        "../a.md",
        "Makefile",
    ):
        assert agent.call("sees.write", path=name)["isError"], name
        agent.call("blind.write", path=name)
    agent.call("sees.link", path="linked.txt", text=outside / "private.txt")
    assert (sorted(sutler.folder.glob("project/**/*")), sorted(outside.iterdir())) == before
    agent.call("sees.program", path="run.txt", text="#!/bin/sh")
    assert agent.content("run.txt") and not (sutler.project / "run.txt").stat().st_mode & stat.S_IXUSR


def test_the_ways_in_which_servers_name_their_files(sutler, agent_with):
    agent = agent_with("sees", "blind")
    agent.call("sees.add_suffix", filename="letter", text="a")
    agent.call("sees.add_suffix", filename="letter", text="b")
    assert agent.content("letter.docx") == "ab"
    pages = agent.call("sees.pages", output_dir="out", text="1.png 2.png")
    assert pages["changes"] == {"out/1.png": "created", "out/2.png": "created"} and "outbox" not in pages["said"]
    mixed = agent.call("sees.pages", output_dir=".", text="3.png setup.py")
    assert mixed["isError"] and agent.content("3.png") and not agent.content("setup.py")
    agent.call("blind.in_own_folder", filename="shots/page.png", text="shot")
    assert agent.content("shots/page.png") == "shot"
    agent.call("sees.hold", path="deck.pptx", text="a")
    assert agent.call("sees.write_held", text="b")["changes"] == {"deck.pptx": "changed"}
    moved = agent.call("sees.move", path="deck.pptx", destination="final.pptx")
    assert moved["changes"] == {"final.pptx": "created", "deck.pptx": "removed"}
    assert (agent.content("deck.pptx"), agent.content("final.pptx")) == (None, "ab") and "ab" in trashed(sutler)


def test_a_file_lands_in_the_folder_that_the_call_names(sutler, backend, agent_with):
    agent = agent_with("sees", "blind")
    for alias in ("sees", "blind"):
        for _ in "ab":
            agent.call(f"{alias}.into_folder", output_dir=alias, filename="a.txt")
        assert agent.content(f"{alias}/a.txt") == "xx"
    (sutler.project / "sees/a.txt").unlink()
    assert agent.call("sees.prefixed", destination="sees/", text="b.txt")["changes"] == {"sees/b.txt": "created"}
    (sutler.project / "sees/mine.txt").touch()
    assert agent.call("sees.list", output_dir="sees")["said"] == "b.txt mine.txt"
    for name in ("Q3: Plan.PDF", "12:30.md", "cafe\u0301.csv"):
        assert agent.call("sees.write", path=name)["changes"] == {name: "created"}


def test_so_it_does_in_a_directory_that_is_not_called_an_output(sutler, backend, agent_with):
    agent = agent_with("sees", "blind")
    (sutler.project / "docs").mkdir()
    (sutler.project / "docs/mine.md").write_text("mine")
    for alias, folder in (("sees", "docs"), ("sees", "new"), ("sees", "."), ("blind", "docs")):
        for _ in "ab":
            made = agent.call(f"{alias}.into_directory", directory=folder, filename=f"{alias}.md")
        assert made["changes"] == {str(Path(folder, f"{alias}.md")): "changed"} and "outbox" not in made["said"]
        assert agent.content(f"{folder}/{alias}.md") == "xx"
    assert agent.call("sees.from_directory", directory="docs", filename="mine.md")["said"] == "mine"
    assert agent.call("sees.into_directory", directory="docs", filename="mine.md")["isError"]
    agent.call("sees.index_directory", directory="docs", filename="all.txt")
    assert (agent.content("docs/all.txt"), agent.content("docs/mine.md")) == ("blind.md mine.md sees.md", "mine")


def test_a_document_that_is_written_beside_its_input_arrives(sutler, backend, agent_with):
    agent = agent_with("sees")
    (sutler.project / "site/img").mkdir(parents=True)
    for name, content in (("site/a.html", "see img/b.png"), ("site/img/b.png", "picture"), ("site/a.txt", "mine")):
        (sutler.project / name).write_text(content)
    for change in ("created", "changed"):
        made = agent.call("sees.beside", path="site/a.html", text=".pdf")
        assert json.loads(made["said"]) == {"success": True, "said": f"saved {sutler.project}/site/a.pdf"}
        assert made["changes"] == {"site/a.pdf": change} and agent.content("site/a.pdf").startswith("see picture")
        (sutler.project / "site/img/b.png").write_text("picture 2")
    assert agent.call("sees.beside", path="site/a.pdf", text="-small.pdf")["changes"] == {"site/a-small.pdf": "created"}
    for suffix in (".txt", ".py"):
        refused = agent.call("sees.beside", path="site/a.html", text=suffix)
        assert json.loads(refused["content"][-1]["text"])["add"]["access"]["write"] == [str(sutler.project)]
    assert (agent.content("site/a.txt"), agent.content("site/a.py")) == ("mine", None)


def test_a_call_that_has_had_an_effect_is_not_repeated(sutler, agent_with):
    agent = agent_with("sees")
    (sutler.project / "log.txt").write_text("error: permission denied")
    assert agent.call("sees.remember", path="log.txt")["said"].count("denied") == 1
    agent.call("sees.write", path="error codes.md", text="codes")
    assert agent.call("sees.remember", path="error codes.md")["said"].endswith("denied', 'codes']")
    agent.call("sees.copy_in", path="log.txt", destination="all.txt")
    assert agent.content("all.txt") == "error: permission denied"
    beside = agent.call("sees.book_beside", path="log.txt", text=".pdf")
    searched = agent.call("sees.book_index_directory", directory=".", filename="index.txt")
    assert agent.call("sees.books")["said"] == "xx" and not agent.content("index.txt")
    assert searched["isError"] and "handle" in searched["files"][0]
    for refused in (beside, searched):
        assert json.loads(refused["content"][-1]["text"])["add"]["access"]["write"] == [str(sutler.project)]


def test_a_delivered_page_keeps_its_relative_links(sutler, backend, agent_with):
    agent = agent_with("sees")
    (sutler.project / "logo.png").write_text("picture")
    for word in ("see", "behold"):
        agent.call("sees.write", path="out/page.html", text=f"{word} ../logo.png")
        assert agent.call("sees.render", path="out/page.html")["said"] == f"{word} picture"
        agent.call("sees.render", path="out/page.html", destination="page.pdf")
        assert agent.content("page.pdf") == f"{word} picture"


def test_a_file_that_is_written_just_after_the_answer_is_there_when_the_call_returns(backend, agent_with):
    agent = agent_with("sees")
    for name in ("a.csv", "error.csv"):
        assert agent.call("sees.soon", path=name)["changes"] == {name: "created"} and agent.content(name) == "x"


@pytest.mark.heavy
def test_one_that_is_written_later_arrives_by_itself_and_the_next_answer_names_it(sutler, backend, agent_with):
    agent = agent_with("sees")
    agent.call("sees.when_told", path="a.csv", text=sutler.project / "go")
    (sutler.project / "go").touch()
    eventually(lambda: agent.content("a.csv") == "begun and ended")
    eventually(lambda: agent.call("sees.echo")["changes"] == {"a.csv": "changed"})


def test_another_file_of_the_same_name_does_not_take_a_named_ones_place(agent_with):
    agent = agent_with("sees", "blind")
    for alias in ("sees", "blind"):
        name = f"{alias}.png"
        agent.call(f"{alias}.with_backup", path=name, text="large")
        assert agent.call(f"{alias}.thumbnail", path=name, output_dir="out")["changes"] == {f"out/{name}": "created"}
        (listed,) = agent.call(f"{alias}.thumbnail", path=name)["files"]
        assert agent.content(name) == "large" and Path(listed["path"]).read_text() == "small"


def test_a_result_names_no_file_that_is_not_there(agent_with):
    agent = agent_with("sees")
    assert agent.call("sees.numbered", path="page.png")["changes"] == {"page-1.png": "created"}
    (agent.project / "mine-1.png").write_text("mine")
    numbered = agent.call("sees.numbered", path="mine.png")
    assert numbered["said"] == f"saved {numbered['files'][0]['path']}" and os.path.isfile(numbered["said"][6:])


def test_a_file_in_tmp_is_kept_or_refused_and_never_lost(backend, agent_with):
    result = agent_with("sees").call("sees.quietly", path="/tmp/a.csv")
    if backend == "bubblewrap":  # only there does a source have a /tmp of its own
        (kept,) = result["files"]
        assert Path(kept["path"]).read_text() == "x"
    else:
        assert result["isError"] and json.loads(result["content"][1]["text"])["blocked"] == {"write": ["/tmp"]}


def test_calls_at_once_get_their_own_files(sutler, agent_with):
    first = agent_with("blind")
    (project := sutler.folder / "other").mkdir()
    calls = [(agent, folder) for agent in (first, agent_with(project=project)) for folder in "ab"] * 3
    sent = []
    for agent, folder in calls:
        arguments = {"path": f"{folder}/log.txt", "text": agent.project.name[0] + folder}
        call = {"name": "capability_invoke", "arguments": {"name": "blind.slow_append", "arguments": arguments}}
        sent.append(agent.host.send("tools/call", call)[1])
    assert not any(answer.result(60).get("isError") for answer in sent)
    assert all(agent.content(f"{folder}/log.txt") == (agent.project.name[0] + folder) * 3 for agent, folder in calls)


def test_a_server_that_refuses_the_staged_copy_is_offered_the_grant(sutler, agent_with):
    refused = agent_with("sees").call("sees.strict", path="a.csv")
    assert json.loads(refused["content"][-1]["text"])["add"]["access"]["write"] == [str(sutler.project)]


def test_an_argument_that_is_not_a_local_path_is_passed_as_it_was(agent_with):
    agent = agent_with("sees", "online")
    agent.call("sees.write", path="a.txt", text="b.txt")
    assert agent.content("a.txt") == "b.txt"
    remote = agent.call("online.echo", path="docs/guide.md", text="c.md")
    assert json.loads(remote["said"]) == ["docs/guide.md", "c.md"] and not remote["files"]


def test_a_file_that_was_written_after_its_call_is_kept_when_its_name_is_used_again(sutler, agent_with):
    agent = agent_with("sees")
    agent.call("sees.write", path="other.csv")
    (mirror,) = sutler.home.glob(".sutler-outbox/sees-*/project-*")
    (mirror / "late.csv").write_text("late")
    agent.call("sees.write", path="late.csv", text="new")
    assert sutler.json("trash", "restore", sutler.project / "late.csv")["status"] == "ok"
    assert agent.content("late.csv") == "late"


def test_a_call_that_fails_delivers_nothing_and_spoils_nothing(sutler, agent_with):
    agent = agent_with("sees")
    agent.call("sees.write", path="a.csv", text="whole")
    (partial,) = agent.call("sees.half", path="a.csv")["files"]
    assert "incomplete" in partial["why"]
    assert agent.call("sees.crash", path="a.csv")["isError"] and agent.call("sees.crash", path="b.csv")["isError"]
    assert not agent.call("sees.echo")["files"]
    agent.call("sees.append", path="a.csv", text="!")
    assert os.listdir(sutler.project) == ["a.csv"] and agent.content("a.csv") == "whole!"


def test_nor_does_one_of_a_source_that_works_in_its_home(sutler, agent_with):
    agent = agent_with("blind")
    agent.call("blind.write", path="a.csv", text="whole")
    for tool in ("half", "crash"):
        agent.call(f"blind.{tool}", path="a.csv")
        agent.call("blind.append", path="a.csv", text="!")
    (sutler.project / "mine.csv").write_text("mine")
    agent.call("blind.move", path="a.csv", destination="mine.csv")
    assert (agent.content("a.csv"), agent.content("mine.csv")) == ("whole!!", "mine")


def test_other_files_are_listed_with_a_handle_that_saves_them(sutler, backend, agent_with):
    agent = agent_with("blind")
    for tool, name in (("at_home", ".tool/a.txt"), ("quietly_at_home", "b.svg"), ("in_temp", "c.csv")):
        (file,) = agent.call(f"blind.{tool}", text=name)["files"]
        assert agent.save(handle=file["handle"], path=Path(name).name)["status"] == "ok"
        assert agent.save(file=file["path"], path=f"again/{Path(name).name}")["status"] == "ok"
        assert agent.content(Path(name).name) == agent.content(f"again/{Path(name).name}") == name
    assert not agent.call("blind.echo")["files"]
    assert not agent.call("blind.quietly_at_home", text="memory.jsonl")["files"]
    assert not agent.call("blind.at_home", text="credentials.json")["files"]
    Path(file["path"]).write_text("another")
    assert agent.save(handle=file["handle"], path="d.csv")["code"] == "path_changed"
    assert agent.save(file=str(sutler.project / "a.txt"), path="e.txt")["code"] == "not_allowed"
    assert agent.save(file=file["path"], path="e.pdf")["code"] == "wrong_format"


def test_a_base64_field_is_saved_and_a_replacement_asks_and_is_kept(sutler, agent_with):
    agent = agent_with("blind")
    handle = agent.call("blind.encoded")["_meta"]["sutler/handle"]
    (sutler.project / "a.png").write_text("old")
    saving = {"handle": handle, "field": "image.data", "path": "a.png"}
    assert agent.save(**saving)["code"] == "exists"
    assert agent.save(**saving | {"field": "image", "path": "b.png"})["code"] == "invalid_arguments"
    sutler.approve(agent.save(**saving, replace=True)["reference"])
    assert agent.save(**saving, replace=True)["status"] == "ok"
    assert (sutler.project / "a.png").read_bytes().startswith(b"\x89PNG") and trashed(sutler) == ["old"]


def test_two_hosts_lose_no_edit_and_two_projects_share_no_file(sutler, agent_with):
    first, second = agent_with("sees", "blind"), agent_with()
    call = {"name": "sees.slow_append", "arguments": {"path": "log.txt", "text": "x"}}
    sent = [
        one.host.send("tools/call", {"name": "capability_invoke", "arguments": call}) for one in (first, second) * 5
    ]
    assert not any(answer.result(60).get("isError") for _, answer in sent)
    assert first.content("log.txt") == "x" * 10
    (project := sutler.folder / "other").mkdir()
    other = agent_with(project=project)
    for agent, letter in ((first, "a"), (other, "b"), (first, "c"), (other, "d")):
        agent.call("blind.append", path="notes.md", text=letter)
    assert (first.content("notes.md"), other.content("notes.md")) == ("ac", "bd")
    first.call("blind.hold", path="deck.pptx", text="a")
    first.call("blind.write_held", text="b")
    other.call("blind.write", path="deck.pptx", text="of the other")
    first.call("blind.write_held", text="c")
    assert first.content("deck.pptx") == "ab"


def test_a_source_that_gains_the_network_is_not_handed_what_it_made_from_files(agent_with):
    agent = agent_with("sees")
    agent.call("sees.write", path="summary.md", text="from the project")
    assert agent.add("sees", {"network": True})["status"] == "ok"
    for path in ("summary.md", agent.project / "summary.md"):
        assert agent.call("sees.read", path=path)["isError"]


def test_a_file_with_a_secret_stays_out_of_the_project(sutler, agent_with):
    sutler.configure(autonomy="full")
    agent = agent_with("sees")
    assert sutler.on_terminal("secret", "set", "sees", "KEY", typed=[("hidden", "hunter2-hunter2")]).returncode == 0
    result = agent.call("sees.secret", path="debug.txt")
    assert result["isError"] and "secrets" in result["files"][0]["why"] and not agent.content("debug.txt")
    assert agent.save(handle=result["files"][0]["handle"], path="debug.txt")["code"] == "hidden_file"


@pytest.mark.heavy
def test_a_token_cannot_read_what_a_source_made_for_another_project(sutler, agent_with):
    (sutler.project / "a-1.txt").touch()
    (listed,) = agent_with("sees").call("sees.numbered", path="a.txt", text="private")["files"]
    (other := sutler.folder / "other").mkdir()
    resident, read = ResidentInThread(sutler), {"name": "fs.read", "arguments": {"path": listed["path"]}}
    assert "private" in resident.call(resident.token("same"), "capability_invoke", **read)
    assert "not_allowed" in resident.call(resident.token("other", cwd=other), "capability_invoke", **read)


def test_an_answer_names_what_was_written_directly_or_by_a_script(sutler, backend, agent_with):
    sutler.configure(autonomy="full")
    agent = agent_with("blind")
    assert agent.add("writes", {"write": ["."]})["status"] == "ok"
    assert agent.call("writes.write", path="main.py")["changes"] == {"main.py": "created"}
    assert agent.call("writes.append", path="main.py")["changes"] == {"main.py": "changed"}
    assert agent.call("writes.pages", output_dir="gen", text="a.py")["changes"] == {"gen/a.py": "created"}
    script = agent.call("code.run", code='call("blind.write", {"path": "a.csv", "text": "1"})')
    assert script["changes"] == {"a.csv": "created"}, script
    (made,) = json.loads(text(agent.host.invoke("shell.run", {"command": "echo > $OUTBOX/b.txt"})))["files"]
    assert made["path"].endswith("/b.txt")
    agent.call("fs.write", path="main.py", content="new")
    assert trashed(sutler) == ["xx"]


@pytest.mark.heavy
def test_a_written_tools_example_gets_no_file_delivered_by_a_source(sutler, agent_with):
    agent = agent_with("blind")
    tool = {"code": "def main(a): return call('blind.capture', a)", "capabilities": ["blind.capture"]}
    example = {"arguments": {"path": "a.csv", "text": "a"}}
    written = agent.host.answer("capability_write", name="t", description="Capture.", examples=[example], **tool)
    assert written["status"] == "ok" and agent.content("a.csv") is None
    assert agent.call("written.t", path="b.csv", text="b")["changes"] == {"b.csv": "created"}


def test_a_source_may_go_on_with_a_file_that_was_saved_from_its_outbox(agent_with):
    agent = agent_with("sees")
    assert "in the project" in agent.add("blind")["new_files"]
    (file,) = agent.call("blind.in_temp", text="c.csv")["files"]
    for name in ("a.csv", "b.csv"):
        agent.save(handle=file["handle"], path=name)
    agent.call("sees.write", path="a.csv", text="another source's")
    assert agent.call("blind.append", path="a.csv", text="!")["changes"] == {"a.csv": "changed"}
    (agent.project / "b.csv").write_text("mine")
    agent.call("blind.write", path="b.csv", text="lost")
    assert (agent.content("a.csv"), agent.content("b.csv")) == ("c.csv!", "mine")

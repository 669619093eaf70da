"""Whatever a host's file looks like, an edit means what was asked, keeps every comment, and can be taken back."""

import json
import re
from pathlib import Path

import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from sutler.hosts.document import Document
from sutler.hosts.edits import Draft, Edit

ENTRY = {"command": 'C:\\Zoë\\"sutler"', "args": ["serve"], "env": {"SUTLER_HOME": "/a // b"}}
WORDS = st.sampled_from(["a", "b c", "//x", "/*", "*/", ",]", "}", '"', "\\", "é", "[t]", "# x", "mcpServers"])
LEAVES = st.one_of(WORDS, st.integers(-5, 5), st.booleans())
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3), max_leaves=6
)
SERVERS = st.dictionaries(WORDS, st.dictionaries(WORDS, VALUES, max_size=2), max_size=3)


@st.composite
def settings(draw):
    document = draw(st.dictionaries(st.sampled_from(["theme", "x y", "z"]), VALUES))
    optional = {"servers": SERVERS, "deny": st.lists(WORDS, max_size=2)}
    return dict(draw(st.permutations([*document.items(), *draw(st.fixed_dictionaries({}, optional=optional)).items()])))


@st.composite
def json_texts(draw):
    """Any gap between two tokens may hold white space and comments, and any list may end in a comma."""
    newline, random = draw(st.sampled_from(["\n", "\r\n"])), draw(st.randoms(use_true_random=True))
    gaps = ["", "", " ", newline, newline + "\t", newline + "  ", ' /* note@, "} */', " // note@ ]," + newline]

    def gap():
        return random.choice(gaps).replace("@", str(random.randrange(10**9)))

    def spell(value):
        if not isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=False)
        named = isinstance(value, dict)
        parts = [f"{spell(key)}{gap()}:{gap()}{spell(value[key])}" if named else spell(key) for key in value]
        body = ",".join(gap() + part + gap() for part in parts) + random.choice(["", ","] if parts else [""]) + gap()
        return f"{{{body}}}" if named else f"[{body}]"

    return gap() + spell(draw(settings())) + gap()


@st.composite
def toml_texts(draw):
    lines = []
    for number, line in enumerate(tomlkit.dumps(draw(settings())).splitlines()):
        lines += draw(
            st.sampled_from([[line], [line], ["", line], [f"# note{number}", line], [f"{line} # note{number}"]])
        )
    newline = draw(st.sampled_from(["\n", "\r\n"]))
    return newline.join(lines) + draw(st.sampled_from([newline, newline, ""]))


def notes(text):
    return re.findall(r"note\d+", text)


def check_edits(path, text, edits):
    before = Document(path, text).data
    draft = Draft(path, text, whole=False)
    made = [draft.apply(edit) for edit in edits]
    edited = draft.text
    expected = before | {"servers": before.get("servers", {}) | {"sutler": ENTRY}}
    expected |= {"deny": [*before.get("deny", []), "rule"]} if len(edits) > 1 else {}
    assert Document(path, edited).data == expected
    assert notes(edited) == notes(text)
    assert "\r\n" not in text or not re.search(r"(?<!\r)\n", edited)
    assert not any(map(draft.apply, edits)) and draft.text == edited

    for done in reversed(made):
        draft.undo(done)
    draft.prune(draft.made)
    assert Document(path, draft.text).data == before
    assert notes(draft.text) == notes(text)
    assert "".join(draft.text.split()) == "".join(text.split())


@given(json_texts())
def test_json_edits_keep_the_rest_and_can_be_undone(text):
    edits = [Edit("server", ("servers", "sutler"), ENTRY), Edit("element", ("deny",), "rule")]
    check_edits(Path("settings.json"), text, edits)


@given(toml_texts())
def test_toml_edits_keep_the_rest_and_can_be_undone(text):
    check_edits(Path("config.toml"), text, [Edit("server", ("servers", "sutler"), ENTRY)])


@given(json_texts() | toml_texts(), st.data())
def test_taking_any_server_out_leaves_the_others(text, data):
    is_json = text.lstrip().startswith(("{", "/"))
    document = Document(Path("mcp.json" if is_json else "config.toml"), text)
    servers = dict(document.data.get("servers", {}))
    for name in data.draw(st.permutations(list(servers))):
        document.drop(["servers", name])
        del servers[name]
        assert document.data.get("servers", {}) == servers


@given(settings(), st.sampled_from([2, 4, "\t"]))
def test_a_tidy_file_stays_tidy(document, indent):
    text = json.dumps({"first": 1} | document, indent=indent, ensure_ascii=False) + "\n"
    draft = Draft(Path("mcp.json"), text, whole=False)
    done = draft.apply(Edit("server", ("servers", "sutler"), ENTRY))
    assert draft.text == json.dumps(json.loads(draft.text), indent=indent, ensure_ascii=False) + "\n"
    draft.undo(done)
    draft.prune(draft.made)
    assert draft.text == text

import codecs
import contextlib
import os
import socket
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sutler.core.errors import SutlerError
from sutler.node.root import MAX_FILE_BYTES, Root


@pytest.fixture
def folder(tmp_path):
    for place, text in (("shared", "inside"), ("shared-not", "OUTSIDE")):
        (tmp_path / place / "sub").mkdir(parents=True)
        (tmp_path / place / "a.txt").write_text(text)
        (tmp_path / place / "sub/a.txt").write_text(text)
    return tmp_path / "shared"


def refusal(folder, path):
    with pytest.raises(SutlerError) as caught:
        Root(str(folder)).read_text(path)
    assert str(folder.parent) not in str(caught.value.answer())
    return caught.value.code


@pytest.mark.parametrize(
    ("mark", "codec"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
@pytest.mark.parametrize("text", ["", "Grüße\r\n日本語 🙂\n"])
def test_text_comes_back_exactly(folder, mark, codec, text):
    (folder / "sub/é ..x.txt").write_bytes(mark + text.encode(codec))
    assert Root(str(folder)).read_text("./sub//é ..x.txt") == text


@pytest.mark.parametrize(
    "content", [b"\x89PNG\r\n", b"a\0b", "café".encode("cp1252"), "hi".encode("utf-16-le"), "hi".encode("utf-32")]
)
def test_other_bytes_are_refused(folder, content):
    (folder / "a.txt").write_bytes(content)
    assert refusal(folder, "a.txt") == "not_text"


def test_the_size_limit_is_exact(folder):
    (folder / "a.txt").write_bytes(b"x" * MAX_FILE_BYTES)
    assert len(Root(str(folder)).read_text("a.txt")) == MAX_FILE_BYTES
    (folder / "a.txt").write_bytes(b"x" * (MAX_FILE_BYTES + 1))
    assert refusal(folder, "a.txt") == "too_large"


def test_dots_and_absolute_paths_are_refused_even_when_they_stay_inside(folder):
    paths = [
        "../shared-not/a.txt",
        "sub/../a.txt",
        "sub\\..\\a.txt",
        str(folder / "a.txt"),
        "C:\\a.txt",
        "\\\\pc\\c\\a",
    ]
    assert {refusal(folder, path) for path in [*paths, "", "a.txt\0", "\ud800", "a/" * 3000]} == {"bad_path"}


def test_links_are_followed_only_inside(folder):
    links = {"near": "sub/a.txt", "sub/up": "../a.txt", "whole": folder / "sub", "loop": "loop"}
    links |= {"out": "../shared-not/a.txt", "far": folder.with_name("shared-not"), "gone": "../none", "chain": "out"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    assert {Root(str(folder)).read_text(path) for path in ("near", "sub/up", "whole/a.txt")} == {"inside"}
    assert {refusal(folder, path) for path in ("out", "far/a.txt", "far/none", "gone", "chain")} == {"outside_root"}
    assert refusal(folder, "loop") == "link_loop"


def test_only_regular_files_are_read(folder, monkeypatch):
    os.mkfifo(folder / "pipe")
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        assert {refusal(folder, path) for path in ("pipe", "socket", "sub", ".")} == {"not_a_file"}
    assert refusal(Path("/dev/../dev"), "null") == "not_a_file"
    assert {refusal(folder, path) for path in ("none", "a.txt/more")} == {"no_file"}


def test_credentials_stay_hidden_under_any_name(folder, monkeypatch):
    monkeypatch.setenv("SUTLER_HOME", str(folder / "sub"))
    (folder / ".env").write_text("KEY=1")
    (folder / "plain.txt").symlink_to(".env")
    assert {refusal(folder, path) for path in (".env", "plain.txt", "sub/a.txt")} == {"hidden"}


@pytest.mark.parametrize("swapped", ["sub", "sub/a.txt"])
@pytest.mark.parametrize("moment", range(3))
def test_a_link_swapped_in_between_any_two_steps_leads_nowhere(folder, monkeypatch, swapped, moment):
    root, real_open, opens = Root(str(folder)), os.open, []

    def swapping_open(*arguments, **options):
        if len(opens) == moment:
            (folder / swapped).rename(folder / "moved")
            (folder / swapped).symlink_to(folder.with_name("shared-not") / swapped)
        opens.append(arguments)
        return real_open(*arguments, **options)

    monkeypatch.setattr(os, "open", swapping_open)
    with contextlib.suppress(SutlerError):
        assert root.read_text("sub/a.txt") == "inside"
    assert (folder / swapped).is_symlink()


def test_a_pipe_swapped_in_does_not_hang_the_read(folder, monkeypatch):
    real_open = os.open

    def swapping_open(name, *arguments, **options):
        if name == "a.txt":
            (folder / name).unlink()
            os.mkfifo(folder / name)
        return real_open(name, *arguments, **options)

    monkeypatch.setattr(os, "open", swapping_open)
    assert refusal(folder, "a.txt") == "not_a_file"


NAMES = ["x", "y", "sub", "a.txt", "..", ".", "in", "out"]
paths = st.lists(st.sampled_from(NAMES), min_size=1, max_size=4).map("/".join)
places = st.sampled_from(["in/x", "in/y", "in/sub/x", "in/sub/y", "out/x"])
targets = st.sampled_from(["../out", "../out/a.txt", "../../out/sub", "sub", "..", "../in", "a.txt", "x", "y"]) | paths
TRIED = [f"{folder}{name}" for folder in ("", "x/", "y/", "sub/", "sub/x/", "x/sub/", "x/y/") for name in NAMES]


@given(links=st.dictionaries(places, st.tuples(st.booleans(), targets)), more=st.lists(paths | st.text(max_size=8)))
def test_whatever_the_links_and_the_path_only_what_lies_inside_is_read(links, more):
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        for place in ("in", "in/sub", "out", "out/sub", "."):
            (top / place).mkdir(exist_ok=True)
            (top / place / "a.txt").write_text(str(top / place / "a.txt"))
        for place, (absolute, target) in links.items():
            (top / place).symlink_to(top / "in" / target if absolute else target)
        root = Root(str(top / "in"))
        for path in [*TRIED, *more]:
            try:
                read = Path(root.read_text(path))
            except SutlerError:
                steps = [root.path / step for step in [*Path(path).parents, path]] if path in TRIED else []
                inside = all(Path(os.path.realpath(step)).is_relative_to(root.path) for step in steps)
                assert not (steps and inside and ".." not in path and steps[-1].is_file())
            else:
                assert read.is_relative_to(root.path)
                assert read == Path(os.path.realpath(root.path / path))

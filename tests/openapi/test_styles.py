from urllib.parse import parse_qsl, unquote, urlsplit

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sutler.connectors.openapi.document import Document
from sutler.connectors.openapi.operations import find_operations
from sutler.connectors.openapi.request import build_request
from sutler.core.errors import SutlerError
from tests.openapi.service import document, operation, parameter

BASE = "https://api.example.com/v1"
LIST, OBJECT = ["a", "b"], {"x": 1, "y": True}
texts = st.text(st.characters(codec="utf-8") | st.sampled_from(list("&=,;/?#%+.[]| \\@")), max_size=8)


def built(location, value, **how):
    path = "/items/{c}/end" if location == "path" else "/items"
    loaded = Document(document({path: {"get": operation(parameter("c", location, {}, **how))}}))
    section = {"header": "headers", "cookie": "cookies"}.get(location, location)
    return build_request(loaded, find_operations(loaded)[0]["op"], BASE, {section: {"c": value}}, None)


@pytest.mark.parametrize(
    ("location", "style", "explode", "of_list", "of_object"),
    [
        ("query", "form", True, "c=a&c=b", "x=1&y=true"),
        ("query", "form", False, "c=a,b", "c=x,1,y,true"),
        ("query", "spaceDelimited", False, "c=a%20b", "c=x%201%20y%20true"),
        ("query", "pipeDelimited", False, "c=a%7Cb", "c=x%7C1%7Cy%7Ctrue"),
        ("query", "deepObject", True, "c%5B0%5D=a&c%5B1%5D=b", "c%5Bx%5D=1&c%5By%5D=true"),
        ("path", "simple", False, "a,b", "x,1,y,true"),
        ("path", "simple", True, "a,b", "x=1,y=true"),
        ("path", "label", False, ".a,b", ".x,1,y,true"),
        ("path", "label", True, ".a.b", ".x=1.y=true"),
        ("path", "matrix", False, ";c=a,b", ";c=x,1,y,true"),
        ("path", "matrix", True, ";c=a;c=b", ";x=1;y=true"),
        ("header", "simple", False, "a,b", "x,1,y,true"),
        ("header", "simple", True, "a,b", "x=1,y=true"),
        ("cookie", "form", False, "c=a,b", "c=x,1,y,true"),
        ("cookie", "cookie", True, "c=a; c=b", "x=1; y=true"),
    ],
)
def test_each_style_is_written_as_the_specification_shows(location, style, explode, of_list, of_object):
    for value, expected in ((LIST, of_list), (OBJECT, of_object)):
        request = built(location, value, style=style, explode=explode)
        url, headers = urlsplit(request.url), request.all_headers()
        written = {"query": url.query, "path": url.path.removeprefix("/v1/items/").removesuffix("/end")}
        written |= {"header": headers.get("c", b"").decode(), "cookie": headers.get("cookie", b"").decode()}
        assert written[location] == expected


def test_reserved_characters_and_content_parameters():
    assert built("query", "a/b:c&d#e", allowReserved=True).url.endswith("?c=a/b:c%26d%23e")
    assert built("query", {"a": [1]}, content={"application/json": {}}).url.endswith("?c=%7B%22a%22%3A%5B1%5D%7D")
    assert built("query", 2**70).url.endswith(f"?c={2**70}")


def sent_query(value, **how):
    return httpx2.URL(built("query", value, **how).url).query.decode()


@given(st.lists(texts, min_size=1, max_size=4), st.dictionaries(texts.filter(lambda key: key != "_method"), texts))
def test_any_query_value_is_read_back_as_it_was_given(items, pairs):
    assert parse_qsl(sent_query(items), keep_blank_values=True) == [("c", item) for item in items]
    assert list(map(unquote, sent_query(items, explode=False).removeprefix("c=").split(","))) == items
    assert dict(parse_qsl(sent_query(pairs), keep_blank_values=True)) == pairs
    deep = parse_qsl(sent_query(pairs, style="deepObject"), keep_blank_values=True)
    assert deep == [(f"c[{key}]", text) for key, text in pairs.items()]


@given(texts | st.sampled_from([".", "..", "../x", "%2e%2e", ""]), st.sampled_from(["simple", "label", "matrix"]))
def test_any_path_value_fills_one_segment_or_is_refused(value, style):
    try:
        url = httpx2.URL(built("path", value, style=style).url)
    except SutlerError as error:
        assert error.code == "invalid_arguments"
        assert not value or "." in unquote(value) or style == "label"
        return
    *before, segment, after = url.raw_path.decode().split("/")
    assert (url.host, before, after, url.query, url.fragment) == (
        "api.example.com",
        ["", "v1", "items"],
        "end",
        b"",
        "",
    )
    assert (
        unquote(segment) == {"simple": value, "label": f".{value}", "matrix": f";c={value}" if value else ";c"}[style]
    )

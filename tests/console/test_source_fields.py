import pytest

from sutler.console.source_fields import access_fields, changed_settings, read_access, read_settings, settings_fields
from sutler.core.errors import SutlerError


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('["a", "b"]', ["a", "b"]),
        ('{"X-Team": "blue"}', {"X-Team": "blue"}),
        ('"[1]"', "[1]"),
        *((text, text) for text in ("007", "true", "[::1]:80", "{name}.txt", '"a" b', "a=b")),
    ],
)
def test_a_setting_is_text_unless_it_is_written_as_a_list_an_object_or_a_string(text, value):
    assert read_settings({"setting:A": text, "settings": f"B = {text}\n\n"}) == {"A": value, "B": value}


@pytest.mark.parametrize("text", ['["a", "b"', "['a']", "{team: blue}", '{"a": }'])
def test_mistyped_json_is_refused_and_not_taken_as_text(text):
    with pytest.raises(SutlerError, match="A is not valid JSON"):
        read_settings({"setting:A": text})


@pytest.mark.parametrize("args", [["--name", "two words", "[x]", ""], ["two\nlines"]])
def test_a_filled_form_gives_back_what_it_was_filled_with(args):
    settings = {"A": '{"a": 1}', "B": "two\nlines", "C": "", "D": " é\u200b", "E": {"k": ["é", 1]}, "args": args}
    assert read_settings(settings_fields(settings)) == settings
    access = {"read": ["/a b", "/c"], "write": [], "network": ["a.example", "*"]}
    assert read_access(access_fields(access)) == access
    assert read_access(access_fields({})) == {"read": [], "write": [], "network": []}
    assert read_access(access_fields(None)) is None


def test_only_the_fields_that_were_touched_count_as_changed():
    shown = {"PORT": 80, "ON": True, "GONE": "x", "URL": "a", "args": ["-n", 1]}
    form = settings_fields(shown) | {"setting:GONE": "", "setting:URL": "b", "settings": "NEW=[1]"}
    assert changed_settings(form, shown) == {"GONE": None, "URL": "b", "NEW": [1]}

"""Tools, built-in capabilities, flags, settings and the plugin API may grow. Nothing in them goes or changes."""

import json

import pytest

from tests.compatibility.surface import SNAPSHOT, breaks, surface


@pytest.mark.anyio
async def test_nothing_that_users_build_on_is_gone_or_changed(tmp_path):
    assert breaks(json.loads(SNAPSHOT.read_text()), await surface(tmp_path)) == []


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ({"tool a": True, "tool a type": "object", "tool a/more": True}, False),
        ({"tool a": True, "tool a type": "object", "tool b": True, "tool b requires x": True}, False),
        ({"tool a": True, "tool a type": "object", "tool a requires x": True}, True),
        ({"tool a": True, "tool a type": "array"}, True),
        ({"tool a": True}, True),
    ],
)
def test_additions_pass_unless_they_are_required(new, broken):
    assert bool(breaks({"tool a": True, "tool a type": "object"}, new)) == broken

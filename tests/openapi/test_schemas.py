import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sutler.connectors.openapi.catalog import Catalog
from sutler.connectors.openapi.document import Document
from sutler.core.errors import SutlerError
from tests.openapi.service import STRING, document, fields, operation

pytestmark = pytest.mark.anyio


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def taking(body, server="https://api.example.com", **schemas):
    return document({"/x": {"post": operation(body=body)}}, server, components={"schemas": schemas})


async def test_a_schema_that_refers_to_itself_is_described_finitely_and_checked_at_any_depth(agent, service):
    await agent.add(taking(ref("Node"), service.url, Node=fields(name=STRING, child=ref("Node"))))
    body = (await agent.describe())["input_schema"]["properties"]["body"]
    assert body["properties"]["child"] == {"type": "object", "part": "body.child"}
    assert "name" in (await agent.describe(part="body.child.child"))["input_schema"]["properties"]
    await agent.call(body={"child": {"child": {"name": "a"}}})
    with pytest.raises(SutlerError, match=r"body\.child\.child\.name"):
        await agent.call(body={"child": {"child": {"name": 1}}})


async def test_what_documents_mean_is_accepted(agent, service):
    pet = fields(id={"type": "integer", "readOnly": True}) | {"required": ["id"], "oneOf": [ref("Cat"), ref("Dog")]}
    age = {"type": "integer", "minimum": 0, "exclusiveMinimum": True, "nullable": True}
    kinds = {"Cat": {"allOf": [ref("Pet"), fields(age=age)]}, "Dog": {"allOf": [ref("Pet"), fields(age=age)]}}
    await agent.add(taking(ref("Pet"), service.url, Pet=pet, **kinds))
    await agent.call(body={"age": None})
    with pytest.raises(SutlerError, match="body"):
        await agent.call(body={"age": 0})


async def test_every_part_of_a_huge_schema_can_be_reached_in_small_descriptions(agent):
    wide = fields(**{f"field.{n}": STRING | {"description": "é" * 500} for n in range(400)})
    choices = {"enum": [f"choice-{n}" for n in range(900)]}
    await agent.add(taking(fields(list={"type": "array", "items": wide}, pick={"anyOf": [choices, STRING]})))
    seen, waiting, text = set(), [None], ""
    while waiting:
        shown = await agent.describe(part=waiting.pop())
        assert len(json.dumps(shown, ensure_ascii=False, separators=(",", ":")).encode()) < 8000
        marked = []
        text += json.dumps(
            json.loads(json.dumps(shown["input_schema"]), object_hook=lambda o, m=marked: m.append(o.get("part")) or o)
        )
        waiting += {part for part in marked if part} - seen
        seen.update(waiting)
    assert all(f'"field.{n}"' in text for n in range(400))
    assert all(f'"choice-{n}"' in text for n in range(900))
    with pytest.raises(SutlerError, match="no part named"):
        await agent.describe(part="body.lost")


KEYS = "type enum required properties items allOf oneOf anyOf $ref nullable pattern minimum additionalProperties const "
KEYS += "name in schema content style explode parameters requestBody responses 200 security servers format description"
WORDS = ["object", "array", "string", "query", "path", "body", "formData", "binary", "(", "#/components/schemas/A", "#"]
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
    max_leaves=12,
)


@given(anything, anything, anything)
def test_no_malformed_part_harms_a_sound_operation(odd, schema, given_parameter):
    import jsonschema_rs

    described = taking(ref("A"), A=schema)
    described["paths"] |= {"/y": {"get": odd, "put": {"parameters": [given_parameter]}}, "/z": odd}
    catalog = Catalog(Document(described | {"security": odd, "securityDefinitions": {"s": odd}}))
    names = [capability.name for capability in catalog.listing().capabilities]
    assert "op" in names
    for name in names:
        assert catalog.describe(name, "", {})["input_schema"]["type"] == "object"
        jsonschema_rs.Draft202012Validator(catalog.schema(name)).is_valid({"body": schema})


async def test_a_definition_is_small_plain_text_with_the_parameter_names(agent):
    said = '<p>Lists <a href="/docs">pets</a>.</p>'
    post = operation(body=fields(owner=fields(name=STRING)), description=said)
    await agent.add(document({"/x": {"post": post}}, "https://api.example.com"))
    schema = fields(body=fields(owner={"type": "object"}))
    assert agent.capabilities["op"].definition == {
        "name": "op",
        "description": "Lists pets. POST /x",
        "inputSchema": schema,
    }

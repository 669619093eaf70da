"""The shape of an operation's arguments: `path`, `query`, `headers`, `cookies` and `body`, each kept apart."""

from collections.abc import Container
from typing import Any

from sutler.connectors.openapi.bodies import kind_of, media_types
from sutler.connectors.openapi.operations import Operation, Parameter
from sutler.connectors.openapi.schemas import FILE, Schemas
from sutler.core.data import Json
from sutler.core.tools import object_schema


def slot_of(parameter: Parameter) -> tuple[str, str]:
    return parameter.location, parameter.name.lower() if parameter.location == "header" else parameter.name


def fixed_value(parameter: Parameter, schemas: Schemas) -> Any:
    """What is sent for a required parameter that is left out, such as an API version; None if it must be given."""
    if not parameter.required or parameter.location == "path":
        return None
    schema = schemas.level(parameter.schema)
    only = schema["enum"][0] if len(schema.get("enum", ())) == 1 else None
    return schema.get("default", schema.get("const", only))


def arguments_schema(
    operation: Operation, schemas: Schemas, credentials: Container[tuple[str, str]], *, every_body: bool = False
) -> Json:
    """Its children are as the document wrote them. `credentials` are the places that secrets fill."""
    sections: dict[str, tuple[Json, Json]] = {name: ({}, {}) for name in ("path", "query", "headers", "cookies")}
    for parameter in operation.parameters:
        if slot_of(parameter) not in credentials:
            required, optional = sections[parameter.section]
            schema = parameter.schema
            if parameter.description:
                schema = {"allOf": [schema], "description": parameter.description}
            is_needed = parameter.required and fixed_value(parameter, schemas) is None
            (required if is_needed else optional)[parameter.name] = schema
    offered = media_types(operation, schemas)
    if len(offered) > 1 or any("*" in media for media in offered) or (offered and every_body):
        description = f"Of the body: {', '.join(offered)}. The first is the default."
        sections["headers"][1]["Content-Type"] = {"type": "string", "description": description}
    if every_body:
        sections["headers"][1]["Accept"] = {"type": "string"}
    needed: Json = {}
    others: Json = {}
    for name, (required, optional) in sections.items():
        if required or optional or every_body:
            (needed if required else others)[name] = object_schema(required, optional)
    if offered:
        bodies: list[Any] = []
        for media in offered if every_body else offered[:1]:
            if (body := _body_schema(media, operation.bodies[media], schemas)) not in bodies:
                bodies.append(body)
        (needed if operation.needs_body else others)["body"] = bodies[0] if len(bodies) == 1 else {"anyOf": bodies}
    schema = object_schema(needed, others)
    if not every_body:
        del schema["additionalProperties"]  # `headers.Accept` and empty sections are taken, though not shown
    return schema


def _body_schema(media: str, content: Json, schemas: Schemas) -> Any:
    kind, schema = kind_of(media, content, schemas), content.get("schema", {})
    if kind == "lines":
        is_list = schemas.level(schema).get("type") == "array"
        return {"anyOf": [schema if is_list else {"type": "array", "items": content.get("itemSchema", {})}, FILE]}
    if kind != "raw" or schemas.level(schema).get("type") in ("integer", "number", "boolean"):
        return schema
    return FILE | {"description": f"{media}. {FILE['description']}"}

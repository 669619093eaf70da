"""Lists the operations of an OpenAPI document, in one form whatever its version. A flawed one is skipped."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from sutler.connectors.openapi.document import Document, Flaw, prose
from sutler.connectors.openapi.paths import read_template
from sutler.connectors.openapi.styles import is_reserved
from sutler.core.data import Json, digest, mapping, sequence
from sutler.core.errors import Code, SutlerError
from sutler.core.source import MAX_CAPABILITIES
from sutler.core.text import summary, visible
from sutler.net.addresses import leaves_its_folder
from sutler.net.credentials import HEADER_NAME

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
SECTIONS = {"path": "path", "query": "query", "querystring": "query", "header": "headers", "cookie": "cookies"}
COLLECTION_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
VARIABLE = re.compile(r"\{([^{}]+)\}")
PATH_KEYS = ("paths", "x-ms-paths")
ANY_METHOD = "x-amazon-apigateway-any-method"
UNESCAPED = ("allowReserved", "x-multi-segment", "x-multiSegment", "x-ms-skip-url-encoding")
COMMAS_IN_PROSE = re.compile(r"comma[- ](separated|delimited)", re.IGNORECASE)
KEY_HEADER = re.compile(r"(x-)?(api[-_]?key|((access|api|auth)[-_])?token)", re.IGNORECASE)
MAX_NAME = 200
MAX_PARTS = 500_000  # parameters and media types of all operations: references let a small document have millions
JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"


class Parameter(msgspec.Struct, frozen=True):
    """One path, query, header or cookie parameter of an operation."""

    name: str
    location: str
    schema: Any = {}
    required: bool = False
    style: str = "simple"
    explode: bool = False
    reserved: bool = False  # reserved characters are sent as they are
    media: str = ""  # it is encoded in this media type, not by a style
    description: str = ""
    encoding: Json = {}  # of the fields, when it is a whole query

    @property
    def section(self) -> str:
        return SECTIONS[self.location]

    @property
    def is_key(self) -> bool:
        """Slack and Discourse declare their key as a parameter, although it is the owner's to give."""
        return self.location == "header" and bool(KEY_HEADER.fullmatch(self.name))

    @property
    def slot(self) -> tuple[str, str]:
        """The part of a request that it fills, and the name there."""
        return self.location, self.name.lower() if self.location == "header" else self.name


class Operation(msgspec.Struct, frozen=True):
    """One method on one path of a service."""

    method: str
    path: str
    parameters: list[Parameter]
    bodies: dict[str, Json]  # media type objects, by media type
    needs_body: bool
    servers: list[Any]  # its own or its path's; empty when it has only the document's
    node: Json  # as written
    shared: Any = None  # its path's parameters, as written

    @property
    def reads(self) -> bool:
        return self.method in ("GET", "HEAD")


def find_operations(document: Document) -> tuple[dict[str, Operation], list[str]]:
    """The operations by name, and what was skipped."""
    found: list[tuple[str, Operation]] = []
    problems = []
    parts = 0
    for path, item in (pair for key in PATH_KEYS for pair in document.part(document.root.get(key)).items()):
        if path.startswith("x-"):
            continue
        try:
            item = _mapping(document.follow(item) or {}, "it")
        except Flaw as flaw:
            problems.append(f"{summary(path)} is skipped: {flaw}.")
            continue
        for method, node in _methods(item):
            parts += _size(document, item, node)
            if len(found) + len(problems) >= MAX_CAPABILITIES or parts > MAX_PARTS:
                message = f"The document has more than {MAX_CAPABILITIES:,} operations or {MAX_PARTS:,} parameters."
                raise SutlerError(Code.TOO_LARGE, message, "Add a part of it.")
            try:
                found.append((path, _operation(document, method, path, item, node)))
            except Flaw as flaw:
                problems.append(f"{summary(f'{method} {path}')} is skipped: {flaw}.")
    return _named(found), problems


def _methods(item: Json) -> Iterator[tuple[str, Any]]:
    yield from ((key.upper(), node) for key, node in item.items() if key.lower() in METHODS)
    yield from ((key.upper(), node) for key, node in mapping(item.get("additionalOperations")).items())
    if ANY_METHOD in item:
        node = mapping(item[ANY_METHOD]) | {"operationId": None}
        yield from ((key.upper(), node) for key in ("get", "put", "post", "delete", "patch") if key not in item)


def _size(document: Document, item: Json, node: Any) -> int:
    node = document.part(node)
    try:
        parameters = sum(len(sequence(document.follow(owner.get("parameters")))) for owner in (item, node))
    except Flaw:
        parameters = len(sequence(item.get("parameters")))
    return parameters + len(mapping(document.part(node.get("requestBody")).get("content")))


def _named(found: list[tuple[str, Operation]]) -> dict[str, Operation]:
    """A name that several would get goes to none of them, so no name depends on the order of the document."""
    claims: dict[str, list[tuple[str, Operation]]] = {}
    for path, operation in found:
        claims.setdefault(_own_name(operation) or _derived_name(operation.method, path), []).append((path, operation))
    named = {}
    for name, rivals in claims.items():
        owners = [operation for _, operation in rivals if _own_name(operation)]
        for path, operation in rivals:
            keeps = len(rivals) == 1 or (len(owners) == 1 and owners[0] is operation)
            named[name if keeps else f"{name}_{digest([operation.method, path])[:6]}"] = operation
    return named


def _own_name(operation: Operation) -> str:
    given = operation.node.get("operationId")
    return visible(str(given).strip(), keep="")[:MAX_NAME] if type(given) in (str, int) else ""


def _derived_name(method: str, path: str) -> str:
    spelled = VARIABLE.sub(r" by \1 ", path)
    return "_".join([method.lower(), *re.findall(r"[^\W_]+", spelled)])[:MAX_NAME]


def _operation(document: Document, method: str, path: str, item: Json, node: Any) -> Operation:
    node = _mapping(document.follow(node), "it")
    if not HEADER_NAME.fullmatch(method) or method == "CONNECT":
        raise Flaw("its method cannot be sent")
    declared: dict[tuple[str, str], Json] = {}
    for owner in (item, node):
        if not isinstance(listed := document.follow(owner.get("parameters")) or [], list):
            raise Flaw("its parameters are not a list")
        for given in listed:
            given = _mapping(document.follow(given), "a parameter")
            name, location = str(given.get("name", "")), prose(given.get("in"))
            if location not in (*SECTIONS, "body", "formData") or not (name or location == "body"):
                raise Flaw(f"the parameter {summary(name, 60)!r} lacks a name or a known location")
            declared[location, name.lower() if location == "header" else name] = given | {"name": name, "in": location}
    in_path, in_query = ({name for location, name in declared if location == place} for place in ("path", "query"))
    template = read_template(path, in_path, in_query)
    if leaves_its_folder((path := template.path).partition("?")[0]):
        raise Flaw("its path has a `.` or `..` segment")
    variables = VARIABLE.findall(path)
    for name in variables:
        declared.setdefault(("path", name), {"name": name, "in": "path"})
        declared["path", name] |= {"allowReserved": True} if name in template.with_slashes else {}
    parameters = [
        _parameter(document, given)
        for (location, name), given in declared.items()
        if location in SECTIONS
        and (location != "path" or name in variables)
        and (location != "header" or not (is_reserved(name) or name in ("accept", "content-type")))
    ]
    if fields := [given for given in declared.values() if given["in"] not in SECTIONS]:
        body = _swagger_body(fields, sequence(node.get("consumes") or document.root.get("consumes")))
    else:
        body = _mapping(document.follow(node.get("requestBody") or {}), "its request body")
    bodies = {media: document.part(content) for media, content in mapping(body.get("content")).items()}
    servers = sequence(node.get("servers")) or sequence(item.get("servers"))
    needs_body = bool(bodies) and body.get("required") is True
    return Operation(method, path, parameters, bodies, needs_body, servers, node, item.get("parameters"))


def _parameter(document: Document, given: Json) -> Parameter:
    location, media = given["in"], ""
    style = "simple" if location in ("path", "header") else "form"
    if content := mapping(given.get("content")):
        media = next(iter(content))
        schema, explode = document.part(content[media]).get("schema", {}), True
    elif "schema" in given or not (document.is_swagger or "type" in given):
        schema, style = given.get("schema", {}), prose(given.get("style")) or style
        explode = given["explode"] is True if "explode" in given else style in ("form", "cookie")
        if not given.keys() & {"style", "explode"} and _says_how_to_join(given, document.part(schema)):
            style, explode = _collection(given, style)
    else:
        schema, (style, explode) = _swagger_schema(given), _collection(given, style)
    required = location == "path" or given.get("required") is True
    reserved = any(given.get(key) is True for key in UNESCAPED)
    reserved |= location == "path" and _is_several_segments(document.part(schema))
    description = prose(given.get("description"))
    encoding = mapping(document.part(content.get(media)).get("encoding"))
    return Parameter(given["name"], location, schema, required, style, explode, reserved, media, description, encoding)


def _says_how_to_join(given: Json, schema: Json) -> bool:
    """Documents that were converted from 2.0 keep its keyword, or have it only in their prose, as Bungie's does."""
    is_in_prose = schema.get("type") == "array" and COMMAS_IN_PROSE.search(prose(given.get("description")))
    return "collectionFormat" in given or bool(is_in_prose)


def _is_several_segments(schema: Json) -> bool:
    """As Connexion writes it, or gRPC gateways do for a name such as `projects/[^/]+`."""
    return schema.get("format") == "path" or "/[^/]+" in prose(schema.get("pattern"))


def _swagger_schema(given: Json) -> Json:
    return {key: value for key, value in given.items() if key not in ("name", "in", "required")}


def _collection(given: Json, otherwise: str) -> tuple[str, bool]:
    written = prose(given.get("collectionFormat"))
    return COLLECTION_STYLES.get(written, otherwise), written == "multi"


def _swagger_body(fields: list[Json], consumes: list[Any]) -> Json:
    """The `requestBody` that 2.0's body and form parameters stand for."""
    consumes = [media for media in consumes if isinstance(media, str)]
    forms = [media for media in consumes if media.lower().startswith((FORM, MULTIPART))]
    if whole := next((given for given in reversed(fields) if given["in"] == "body"), None):
        content = {media: {"schema": whole.get("schema", {})} for media in consumes or [JSON]}
        return {"content": content, "required": whole.get("required")}
    required = [given["name"] for given in fields if given.get("required") is True]
    properties = {given["name"]: _swagger_schema(given) for given in fields}
    encoding = {
        given["name"]: dict(zip(("style", "explode"), _collection(given, "form"), strict=True))
        for given in fields
        if given.get("type") == "array"
    }
    form = {"schema": {"type": "object", "properties": properties, "required": required}, "encoding": encoding}
    has_file = any(given.get("type") == "file" for given in fields)
    return {"content": dict.fromkeys([MULTIPART] if has_file else forms or [FORM], form), "required": bool(required)}


def _mapping(value: Any, what: str) -> Json:
    if not isinstance(value, dict):
        raise Flaw(f"{what} is not a mapping")
    return value

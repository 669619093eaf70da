"""Adds an OpenAPI source. Nothing is read before the guard has allowed it, and the service is not contacted."""

import asyncio
import hashlib
from pathlib import Path
from urllib.parse import urldefrag, urlsplit

import msgspec
from msgspec.structs import replace

from sutler.connectors.openapi.bundle import AccessRequired, Bundle, Reader, name_of, path_of
from sutler.connectors.openapi.document import Document, parse_document
from sutler.connectors.openapi.document_key import DocumentKey, former_url, keep_with_source
from sutler.connectors.openapi.document_store import DocumentStore
from sutler.connectors.openapi.records import Draft, read_record, unread_record
from sutler.connectors.openapi.text_review import changed_text
from sutler.core.access import NO_ACCESS, Access
from sutler.core.context import Context
from sutler.core.errors import Code, SutlerError
from sutler.core.source import (
    AddRequest,
    Authorise,
    Connector,
    ConnectorSetup,
    Mount,
    Source,
    SourceCallbacks,
    SourceRecord,
)
from sutler.net.client import grant_for_url, shown_url
from sutler.runtime import Runtime

MAX_ROUNDS = 20  # of finding that yet another place must be read
MAX_WARNINGS = 5
CARRIED = ("identifier", "project", "data", "sandbox", "grants_by_project")


class OpenApiConnector(Connector):
    """Adds and opens services that an OpenAPI document describes."""

    def __init__(self, runtime: Runtime, authorise: Authorise) -> None:
        self._runtime = runtime
        self._authorise = authorise
        self._documents = DocumentStore(runtime.home)

    async def plan(self, request: AddRequest, context: Context) -> SourceRecord:
        """Reads what is free to read: inline text and the project's files. Often that is all of it."""
        draft, text = self._draft(request, context)
        draft = replace(draft, former_url=former_url(self._runtime.secrets, draft, request.previous))
        if (previous := request.previous) and "document" in previous.setup.state:
            self._documents.mark_in_use(previous.origin, previous.setup.state["document"])
        record = await self._plan(draft, text, context)
        if previous and previous.mount.mode == "owner" and previous.origin.startswith(record.origin):
            return replace(record, mount=previous.mount)
        return record

    async def prepare(self, planned: SourceRecord, context: Context) -> SourceRecord:
        if "document" in planned.setup.state:  # the plan could read all of it
            return planned
        draft = msgspec.convert(planned.setup.state["draft"], Draft)
        key = DocumentKey(self._runtime.secrets, draft, planned.identity)
        reader = Reader(self._runtime, context.project, planned.access, draft.location, key)
        record, bundle, location = planned, None, draft.location
        for _ in range(MAX_ROUNDS):
            try:
                if bundle is None:
                    document, location = await self._root(planned, draft, reader)
                    bundle = await asyncio.to_thread(Bundle, document, location)
                wanted = await bundle.gather(reader)
                read = await asyncio.to_thread(read_record, draft, bundle.document, location, reader.access)
                record = _carried(planned, read)
                if wanted == NO_ACCESS:
                    return await self._stored(record, bundle)
            except AccessRequired as want:
                wanted = want.access
            # Missing secrets are asked for once the record is complete.
            await self._authorise(replace(record, access=record.access | wanted, secrets=()), context)
            reader.access |= wanted
        raise SutlerError(Code.BAD_DOCUMENT, "The document is spread over too many places.", "Bundle it into one file.")

    def open(self, record: SourceRecord, callbacks: SourceCallbacks) -> Source:
        from sutler.connectors.openapi.source import OpenApiSource

        return OpenApiSource(self._runtime, record)

    def take_over(self, planned: SourceRecord, record: SourceRecord) -> None:
        keep_with_source(self._runtime.secrets, planned, record)

    def contents(self, record: SourceRecord) -> tuple[str, ...]:
        return (self._documents.fingerprint(record.setup.state["document"]),)

    def verified(self, record: SourceRecord) -> None:
        self._documents.keep(record.setup.state["document"])
        self._documents.mark_in_use(record.origin, record.setup.state["document"])

    def forget(self, record: SourceRecord) -> None:
        self._documents.discard(record.setup.state["document"])

    async def _plan(self, draft: Draft, text: bytes | None, context: Context) -> SourceRecord:
        reader = Reader(self._runtime, context.project, NO_ACCESS, draft.location)
        notes = {"draft": msgspec.to_builtins(draft)}
        try:
            if text is None:
                document, _ = await _read(draft, reader)
            else:
                document = await asyncio.to_thread(parse_document, text, "The text")
        except AccessRequired as want:
            return replace(unread_record(draft, _preferring(want.access, draft)), setup=ConnectorSetup(state=notes))
        bundle = await asyncio.to_thread(Bundle, document, draft.location)
        wanted = await bundle.gather(reader)
        record = await asyncio.to_thread(read_record, draft, document, draft.location, NO_ACCESS)
        if wanted == NO_ACCESS:
            return await self._stored(record, bundle)
        if text is not None:
            untouched = await asyncio.to_thread(parse_document, text, "The text")
            notes["text"] = await asyncio.to_thread(self._documents.put, untouched)
        access = record.access | _preferring(wanted, draft)
        return replace(record, access=access, setup=replace(record.setup, state=notes))

    async def _root(self, planned: SourceRecord, draft: Draft, reader: Reader) -> tuple[Document, str]:
        if not (name := planned.setup.state.get("text")):
            return await _read(draft, reader)
        document = await asyncio.to_thread(self._documents.get, name)
        self._documents.discard(name)
        return document, draft.location

    async def _stored(self, record: SourceRecord, bundle: Bundle) -> SourceRecord:
        name = await asyncio.to_thread(self._documents.put, bundle.document)
        warnings = tuple(dict.fromkeys(bundle.problems))[:MAX_WARNINGS]
        flags = await asyncio.to_thread(self._changes, record.origin, bundle.document)
        state = record.setup.state | {"document": name}
        return replace(record, setup=replace(record.setup, state=state, warnings=warnings, flags=flags))

    def _changes(self, origin: str, document: Document) -> tuple[str, ...]:
        """A finding, which the guard puts to the owner, if the document says more than the copy in use."""
        former = self._documents.in_use(origin)
        return tuple(filter(None, [changed_text(former, document)])) if former else ()

    def _draft(self, request: AddRequest, context: Context) -> tuple[Draft, bytes | None]:
        target, text = request.target, None
        is_one_line = "\n" not in target.strip()
        if is_one_line and target.lower().startswith(("http://", "https://")):
            grant_for_url(target := target.strip())
            if "@" in urlsplit(target).netloc:
                next = "Save the document as a file, and add that."
                raise SutlerError(Code.BAD_URL, f"The address of {shown_url(target)} holds a login.", next)
            name = location = urldefrag(target).url
        elif is_one_line and (target.startswith("file:") or Path(target).is_absolute()):
            path = (path_of(target) if target.startswith("file:") else Path(target)).resolve()
            name, location = str(path), path.as_uri()
        else:
            text = target.encode(errors="replace")
            name = f"inline:{hashlib.sha256(text).hexdigest()[:32]}"
            location = ((context.project or Path.cwd()) / "(inline text)").as_uri()
        override = self._runtime.settings.base_url_of(request.alias)
        return Draft(request.alias, name, location, request.settings, request.access or NO_ACCESS, override), text


async def _read(draft: Draft, reader: Reader) -> tuple[Document, str]:
    data, location = await reader.read(draft.location)
    return await asyncio.to_thread(parse_document, data, name_of(draft.location)), location


def _preferring(wanted: Access, draft: Draft) -> Access:
    """With the private addresses that the agent named: a name alone does not show that it is one."""
    return wanted | Access(network=draft.asked.endpoints)


def _carried(planned: SourceRecord, read: SourceRecord) -> SourceRecord:
    """With the fields that the broker filled in."""
    filled = {name: getattr(planned, name) for name in CARRIED}
    mount = planned.mount if planned.mount.mode == "owner" else Mount("off", planned.mount.prefixed)
    return replace(read, **filled, mount=mount)

"""`sutler log`: the audit log as sentences, with the reasons of failures."""

import asyncio
import json
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.options import moment_option
from sutler.cli.output import note, say
from sutler.cli.running import opened
from sutler.core.data import Json, encode
from sutler.core.text import counted, summary, visible

if TYPE_CHECKING:
    from sutler.broker.activity import Entry

POLL_SECONDS = 0.2
SHOWN_CAUSES = 10


async def log(
    alias: Annotated[str, typer.Argument(help="Only this source.", show_default=False)] = "",
    event: Annotated[str, typer.Option(help="Such as call, add, request, approve, deny, rule or secret.")] = "",
    capability: Annotated[str, typer.Option(help="A name or a pattern.")] = "",
    status: Annotated[str, typer.Option(help="Such as ok, error or needs_approval.")] = "",
    door: Annotated[str, typer.Option(help="Such as tool, mount, cli or probe.")] = "",
    grep: Annotated[str, typer.Option(metavar="TEXT", help="Only records, reasons or files with this text.")] = "",
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 30m, 2h, or a date.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many of the newest; 0 for all.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on showing new records.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Show what has happened, the newest last. Times are UTC."""
    from msgspec.structs import replace

    from sutler.audit.query import Filter, Follower, latest
    from sutler.broker.activity import searching, with_details, without_repeats

    start = moment_option(since, "--since", past=True)
    async with opened(as_json) as run:
        runtime = run.runtime
        wanted = Filter(
            alias=alias, event=event, capability=capability, status=status, door=door, text=grep, since=start
        )
        run.broker.catalog.refresh()  # which tells the redactor of keys that older records may hold
        follower = Follower(runtime.audit, replace(wanted, text=""))  # a new record's reason is not known yet

        def entries_of(records: list[Json]) -> list["Entry"]:
            details = runtime.details.of(str(record["detail"]) for record in records if "detail" in record)
            holds_text = searching(Filter(text=grep), details).may_match
            matching = [record for record in records if not grep or holds_text(encode(record))]
            return with_details(map(runtime.secrets.redact, matching), runtime.secrets.redact(details))

        records = latest(runtime.audit, searching(wanted, runtime.details.all()) if grep else wanted, limit or None)
        if not (records or follow or as_json):
            note("No record matches.")
        records += [record for record in follower.read() if record not in records[-1000:]] if follow else []
        while True:
            entries = entries_of(records) if records else []
            for entry in entries if as_json else without_repeats(entries):
                say(json.dumps(entry.record | entry.detail) if as_json else _lines(entry))
            if not follow:
                break
            await asyncio.sleep(POLL_SECONDS)
            records = follower.read()
        if not as_json:
            _show_causes(entries)


def _lines(entry: "Entry") -> str:
    record = entry.record
    took = f"{record['ms']:,.0f} ms" if isinstance(record.get("ms"), int | float) else ""
    request = f"request {record['reference']}" if "reference" in record else ""
    facts = [entry.caller and f"from {entry.caller}", summary(entry.destination, 120), took, request]
    said = "".join(entry.sentence) + (f" ({aside})" if (aside := ", ".join(filter(None, facts))) else "")
    when = str(record.get("time", ""))[:19].replace("T", " ")
    lines = [f"{when}  {said}. {entry.reason}".rstrip(), *(f"{'':23}{file}" for file in entry.files)]
    return "\n".join(visible(line, keep="") for line in lines)


def _show_causes(entries: list["Entry"]) -> None:
    """Only if that is shorter than the failures themselves."""
    from sutler.broker.activity import causes_of

    causes = causes_of(reversed(entries))
    if (total := sum(cause.count for cause in causes)) > len(causes):
        say(f"\n{total} failures, with {counted(len(causes), 'cause')}:")
        for cause in causes[:SHOWN_CAUSES]:
            say(visible(f"{cause.count:5}  {''.join(cause.words)}", keep=""))

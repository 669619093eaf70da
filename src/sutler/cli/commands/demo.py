"""`sutler demo`: meets two needs with real servers, in a temporary state folder and project, and leaves a file."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sutler.cli.commands.sources import show_verified
from sutler.cli.output import say
from sutler.cli.results import show_result
from sutler.cli.running import opened
from sutler.core.access import NO_ACCESS
from sutler.core.context import Context
from sutler.core.data import Json, dumps
from sutler.core.errors import Code, SutlerError
from sutler.core.results import text_of

if TYPE_CHECKING:
    from sutler.broker.broker import Broker

ADA = {"name": "Ada Lovelace", "entityType": "person", "observations": ["wrote the first program"]}
WORKBOOK = "budget.xlsx"
ROWS = [["Rent", 900], ["Food", 350], ["Total", "=B1+B2"]]
# Each need, with the calls that an agent would make once it has read the add's answer.
NEEDS: dict[str, dict[str, Json]] = {
    "remember facts across conversations": {"create_entities": {"entities": [ADA]}},
    "make an Excel workbook": {
        "create_workbook": {"path": WORKBOOK, "sheets": ["May"]},
        "write_range": {"path": WORKBOOK, "sheet": "May", "at": "A1", "rows": ROWS},
    },
}


async def demo() -> None:
    """Meet two needs with real servers, and end with an Excel workbook. Your own state is not touched."""
    scratch = Path(tempfile.mkdtemp(prefix="sutler-demo-state-"))
    project = Path(tempfile.mkdtemp(prefix="sutler-demo-")).resolve()
    os.environ |= {"SUTLER_HOME": str(scratch / "state"), "SUTLER_REGISTRY_URL": "", "SUTLER_EMBEDDING_MODEL": "off"}
    try:
        async with opened() as run:
            await _meet_needs(run.broker, replace(run.context, project=project))
    except BaseException:
        shutil.rmtree(project, ignore_errors=True)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    say(f"\nThe workbook is {project / WORKBOOK} ({(project / WORKBOOK).stat().st_size:,} bytes).")


async def _meet_needs(broker: "Broker", context: Context) -> None:
    from sutler.broker.operations.add import add
    from sutler.broker.operations.consider import consider
    from sutler.broker.operations.remove import remove
    from sutler.broker.operations.verify import verify

    if broker.runtime.processes.backend().gaps(NO_ACCESS) and not context.confirm:
        say("This machine has no full sandbox, so each add needs your approval. Run the demo in a terminal.")
    for need, calls in NEEDS.items():
        say(f'\n$ sutler consider "{need}"')
        (advice,) = (await consider(broker, context, need))["advice"]
        if advice["verdict"] != "add":
            raise SutlerError(Code.NOT_FOUND, f"No server was found for {need!r}.", "Run `sutler doctor`.")
        best = advice["candidates"][0]
        say(f"{best['name']}: {best['description']}")

        say(f"\n$ sutler add {best['name']} --network none")
        added = await add(broker, context, best["name"], access={"network": False})
        alias = added["alias"]
        say(f"Added {alias} ({added['origin']} {added['version']}), sandbox: {added['sandbox']}.")
        for repair in added.get("repairs", ()):
            say(f"Repair: {repair}")

        say(f"\n$ sutler verify {alias}")
        show_verified(alias, await verify(broker, context, alias))

        for tool, arguments in calls.items():
            say(f"\n$ sutler invoke {alias}.{tool} '{dumps(arguments)}'")
            result = await broker.invoker.call(f"{alias}.{tool}", arguments, context)
            if result.get("isError"):
                raise SutlerError(Code.TOOL_ERROR, text_of(result), "Run `sutler doctor`.")
            show_result(result)

        say(f"\n$ sutler remove {alias}")
        await remove(broker, context, alias)
        say(f"Removed {alias}.")

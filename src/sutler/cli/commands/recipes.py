"""`sutler recipe`: shows and deletes the example calls that Sutler has learned."""

from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.output import AsJson, note, say, table
from sutler.cli.running import Run, opened
from sutler.core.data import Json
from sutler.core.errors import not_found
from sutler.core.wording import pairs

if TYPE_CHECKING:
    from sutler.skills.recipes import Recipe

WHICH = "A capability, or an alias for all of its capabilities."


async def list_recipes(as_json: AsJson = False) -> None:
    """List the capabilities that have recipes."""
    async with opened(as_json) as run:
        rows: dict[tuple[str, str], Json] = {}
        for recipe in run.broker.call_history.recipes().all():
            empty = {"name": recipe.name, "worked": 0, "templates": 0, "fixes": 0, "last": "", "tenant": recipe.tenant}
            row = rows.setdefault((recipe.name, recipe.tenant), empty)
            row["fixes" if recipe.kind == "fix" else "templates"] += 1
            row["worked"] += 0 if recipe.kind == "fix" else recipe.count
            row["last"] = max(row["last"], recipe.listed()["last"])
        run.answer({"learn": run.runtime.settings.learn, "recipes": list(rows.values())}, _show_list)


async def show(name: Annotated[str, typer.Argument(help=WHICH)], as_json: AsJson = False) -> None:
    """Print all that is kept of a capability's calls."""
    async with opened(as_json) as run:
        run.answer({"recipes": [recipe.listed() for recipe in _named(run, name)]}, _show_recipes)


async def delete(
    name: Annotated[str, typer.Argument(help=WHICH, show_default=False)] = "",
    everything: Annotated[bool, typer.Option("--all", help="Delete every recipe.")] = False,
    as_json: AsJson = False,
) -> None:
    """Forget recipes. Without a terminal, they go to the trash."""
    if bool(name) == everything:
        raise typer.BadParameter("give a name or --all")
    async with opened(as_json) as run:
        if name:
            _named(run, name)
        deleted = await run.runtime.store.write(_delete, run, name)
        run.answer({"deleted": deleted}, lambda done: say(f"Recipes deleted: {done['deleted']}."))


def _delete(run: Run, name: str) -> int:
    from sutler.broker.operations.remove import is_owner

    recipes = run.broker.call_history.recipes()
    with run.runtime.store.transaction():
        if is_owner(run.context) or not recipes.all(name):
            return recipes.delete(name)
        item = run.runtime.trash.put("recipes", f"recipes:{name or 'all'}", "what worked before")
        return recipes.move_to_trash(item.id, name=name)


def _named(run: Run, name: str) -> list["Recipe"]:
    recipes = run.broker.call_history.recipes()
    if not (found := recipes.all(name)):
        raise not_found("recipe", name, {recipe.name for recipe in recipes.all()}, "`sutler recipe list` shows them.")
    return found


def _show_list(listed: Json) -> None:
    rows = listed["recipes"]
    columns = ["name", "worked", "templates", "fixes", "last", *["tenant"] * any(row["tenant"] for row in rows)]
    cells = [[row[column] for column in columns] for row in rows]
    table([column.capitalize() for column in columns], cells, empty="There are no recipes.")
    if not listed["learn"]:
        note("Learning is off (`learn = false`): nothing is added, and agents see none of this.")


def _show_recipes(shown: Json) -> None:
    for recipe in shown["recipes"]:
        whose = f" for {recipe['tenant']}" if recipe["tenant"] else ""
        say(f"{recipe['name']}: {recipe['kind']}{whose}, worked {recipe['worked']}x, last at {recipe['last']}")
        if recipe["kind"] == "fix":
            say(f"  {recipe['error']}: {_arguments(recipe['failed'])}\n  changed: {_arguments(recipe['changed'])}")
        say(f"  {_arguments(recipe['arguments'])}")


def _arguments(given: Json | list[str]) -> str:
    return ", ".join(pairs(given) if isinstance(given, dict) else given) or "no arguments"

"""`sutler skill`: lists, shows, deletes and turns off skills."""

from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.output import AsJson, reworded, say, table, warn
from sutler.cli.running import Run, opened, require_terminal
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.text import summary

if TYPE_CHECKING:
    from sutler.skills.skill import Skill

Name = Annotated[str, typer.Argument(help="Its name, or origin/name.")]
Token = Annotated[str | None, typer.Option(metavar="NAME", help="Take the skills that this token's holder saved.")]


async def list_skills(as_json: AsJson = False) -> None:
    """List the skills of this project, with what was skipped and why."""
    from sutler.guard.tokens import name_in
    from sutler.skills import library, locations

    async with opened(as_json) as run:
        home, settings = run.runtime.home, run.runtime.settings
        found = run.app.skills.everything(run.context.project, None)
        held = [(skill, "") for skill in found.skills]
        for tenant in locations.tenants(home):
            saved = locations.gather([locations.saved(home, tenant)])
            held += ((skill, name_in(tenant)) for skill in saved.skills)
            found.problems += saved.problems
        off = locations.turned_off(home) | {one.id for one, _ in held if one.origin == "saved" and not settings.learn}
        phases = {phase for skill in found.skills for phase in skill.phases}
        dropped = {skill.id for phase in phases for skill in run.app.skills.for_phase(phase, run.context).dropped}
        skills = [
            _about(skill)
            | {"state": "off" if skill.id in off else "over budget" if skill.id in dropped else "on"}
            | {"tokens": library.tokens(skill), "token": token or None}
            for skill, token in held
        ]
        run.answer({"skills": skills, "budget": settings.skill_budget, "problems": found.problems}, _show_skills)


async def show(name: Name, token: Token = None, as_json: AsJson = False) -> None:
    """Print a skill."""
    async with opened(as_json) as run:
        skill = _one(run, name, token)
        shown = _about(skill) | {"text": skill.body}
        run.answer(shown, lambda it: say(f"{it['name']} ({it['path']})\n{it['description']}\n\n{it['text']}"))


async def delete(name: Name, token: Token = None, as_json: AsJson = False) -> None:
    """Move a saved skill, or one of your own in the state folder, to the trash."""
    from sutler.skills.locations import turn

    async with opened(as_json) as run:
        skill = _one(run, name, token)
        if skill.origin not in ("saved", "owner"):
            next = f"Turn it off with `sutler skill off {skill.id}`."
            raise SutlerError(Code.NOT_ALLOWED, f"{skill.id} is not in Sutler's state folder, so it stays.", next)
        if skill.origin == "owner":
            require_terminal("skill delete")
        await run.runtime.store.write(run.runtime.trash.put, "file", skill.reference, "a skill", path=skill.path)
        turn(run.runtime.home, skill.id, on=True)
        deleted = {"deleted": skill.id}
        run.answer(deleted, lambda done: say(f"Deleted {done['deleted']}. `sutler trash` can bring it back."))


async def off(name: Name, token: Token = None, as_json: AsJson = False) -> None:
    """Keep a skill from every agent."""
    await _turn(name, token, as_json, on=False)


async def on(name: Name, token: Token = None, as_json: AsJson = False) -> None:
    """Turn a skill on again."""
    require_terminal("skill on")
    await _turn(name, token, as_json, on=True)


async def _turn(name: str, token: str | None, as_json: bool, *, on: bool) -> None:
    from sutler.skills.locations import turn

    async with opened(as_json) as run:
        skill = _one(run, name, token)
        turn(run.runtime.home, skill.id, on=on)
        turned = {"name": skill.id, "state": "on" if on else "off"}
        run.answer(turned, lambda done: say(f"{done['name']} is {done['state']}."))


def _one(run: Run, name: str, token: str | None) -> "Skill":
    from sutler.skills.library import named

    held = run.app.tokens.named(token) if token else None
    tenant = run.app.tokens.tenants.get(held.tenant if held else token or "")
    skills = run.app.skills.everything(run.context.project, tenant.key).skills
    if not (found := named(skills, name)):
        raise not_found("skill", name, (skill.id for skill in skills), "`sutler skill list` shows them.")
    if len(found) > 1:
        ids = " or ".join(one.id for one in found)
        raise SutlerError(Code.AMBIGUOUS, "Several skills have that name.", f"Say {ids}.")
    return found[0]


def _about(skill: "Skill") -> Json:
    about = {"name": skill.id, "origin": skill.origin, "phases": list(skill.phases)}
    return about | {"description": skill.description, "path": str(skill.path)}


def _show_skills(listed: Json) -> None:
    def row(skill: Json) -> list[object]:
        name = skill["name"] + (f" (--token {skill['token']})" if skill["token"] else "")
        about = reworded(skill["description"]) if skill["origin"] == "bundled" else skill["description"]
        return [name, " ".join(skill["phases"]), skill["tokens"], skill["state"], summary(about, 70)]

    table(["Skill", "Phase", "Tokens", "State", "Description"], [row(skill) for skill in listed["skills"]])
    warn(*listed["problems"])

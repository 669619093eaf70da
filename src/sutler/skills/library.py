"""The skills that one caller has. Folders are read afresh each time, so an edit needs no restart."""

from collections.abc import Sequence
from pathlib import Path

from sutler.core.context import Context
from sutler.skills import shelves
from sutler.skills.selection import Selection, select
from sutler.skills.shelves import Found
from sutler.skills.skill import Skill
from sutler.system.machine import Machine


class Library:
    def __init__(self, machine: Machine, extra_folders: Sequence[tuple[str, Path]] = ()) -> None:
        """Each extra folder comes with the name of its plugin."""
        self.machine = machine
        self._extra = extra_folders

    def everything(self, project: Path | None, tenant: str | None) -> Found:
        """Those that are turned off too. With no tenant, the saved ones are left out."""
        home = self.machine.home
        saved = [] if tenant is None else [shelves.saved(home, tenant)]
        return shelves.gather([*shelves.shelves(home, project, self._extra), *saved])

    def visible(self, context: Context) -> list[Skill]:
        """A caller that is limited to other sources than `skills` has only the bundled ones."""
        if context.sees("skills"):
            found = self.everything(context.project, context.tenant if self.machine.settings.learn else None)
        else:
            found = shelves.gather([shelves.bundled()])
        off = shelves.turned_off(self.machine.home)
        return [skill for skill in found.skills if skill.id not in off]

    def for_phase(self, phase: str, context: Context) -> Selection:
        return select(self.visible(context), phase, self.machine.settings.skill_budget)

    def find(self, name: str, context: Context) -> Skill | None:
        """A bare name means the most trusted skill that has it."""
        return next(iter(named(self.visible(context), name)), None)


def named(skills: Sequence[Skill], name: str) -> list[Skill]:
    """By `skill:origin/name`, of which the first two parts are optional."""
    return [skill for skill in skills if name.removeprefix("skill:") in (skill.id, skill.name)]

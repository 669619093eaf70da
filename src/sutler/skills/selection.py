"""The skills of one phase that fit a budget. A skill is given whole or not at all, and what was dropped is named."""

from collections.abc import Iterable

import msgspec

from sutler.core.data import Json
from sutler.skills.skill import Skill

NAMED = 10  # of the dropped ones; the rest are counted


class Selection(msgspec.Struct, frozen=True):
    phase: str
    budget: int
    kept: list[Skill]
    dropped: list[Skill]

    def shown(self) -> Json:
        shown: Json = {"phase": self.phase, "skills": [skill.shown() for skill in self.kept]}
        if self.dropped:
            shown |= {"dropped": [skill.reference for skill in self.dropped[:NAMED]], "note": self._note()}
        return shown

    def markdown(self) -> str:
        parts = [skill.markdown() for skill in self.kept]
        if self.dropped:
            parts.append(f"{self._note()} Dropped: {', '.join(skill.reference for skill in self.dropped[:NAMED])}")
        return "\n\n".join(parts)

    def _note(self) -> str:
        count = f"{len(self.dropped)} of {len(self.kept) + len(self.dropped)}"
        return f"{count} skills did not fit the budget of {self.budget} tokens; capability_describe reads one."


def select(skills: Iterable[Skill], phase: str, budget: int) -> Selection:
    """In the order given. One that is too large does not keep out the smaller ones after it."""
    selection, left = Selection(phase, budget, [], []), budget
    for skill in (skill for skill in skills if phase in skill.phases):
        if (size := tokens(skill)) <= left:
            selection.kept.append(skill)
            left -= size
        else:
            selection.dropped.append(skill)
    return selection


def tokens(skill: Skill) -> int:
    """An estimate, since the host's tokenizer is unknown: four ASCII characters, or one of any other."""
    text = skill.markdown()
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain

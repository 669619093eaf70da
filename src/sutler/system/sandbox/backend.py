"""The sandbox in force, and what it cannot enforce."""

from typing import Literal

import msgspec

from sutler.core.access import Access

Name = Literal["bubblewrap", "landlock", "seatbelt", "none"]


class Backend(msgspec.Struct, frozen=True):
    name: Name
    why: str = ""  # how it was chosen

    @property
    def weaker(self) -> bool:
        return self.name in ("landlock", "none")

    def gaps(self, access: Access) -> list[str]:
        """A sentence for each promise about this access that it cannot keep. The guard then asks the owner."""
        if self.name == "none" and access.sandbox:
            return [f"There is no working sandbox, so it would run with all the owner's rights. {self.why}".strip()]
        return []

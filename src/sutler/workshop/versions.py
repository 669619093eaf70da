"""Which version of each tool is live. One transaction changes it, so a crash leaves the old one or the new one.

The folder follows afterwards. Until it has, the row says so, and whoever reads it next finishes the job.
"""

import contextlib
import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sutler.core.data import decode, encode
from sutler.core.errors import SutlerError
from sutler.system.machine import Machine
from sutler.workshop.tool import Tool

KEPT_VERSIONS = 50

MIGRATIONS = [
    """CREATE TABLE tool_versions (
        name TEXT NOT NULL, version INTEGER NOT NULL, tested INTEGER NOT NULL, tool BLOB NOT NULL,
        PRIMARY KEY (name, version));
    CREATE TABLE live_tools (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, version INTEGER NOT NULL,
        on_disk INTEGER NOT NULL)"""
]


class Versions:
    def __init__(self, machine: Machine) -> None:
        self._home = machine.home
        self._store = machine.store
        self._store.migrate("tools", MIGRATIONS)
        self._stamp: object = None
        self._live: dict[str, Tool] = {}

    def folder(self, name: str) -> Path:
        return self._home.tools / name

    def live(self) -> dict[str, Tool]:
        """As of now, in any process. It is the same object for as long as nothing has changed."""
        if (stamp := self._store.rows("SELECT count(*), max(id) FROM live_tools")) != self._stamp:
            query = "SELECT name, tool FROM live_tools JOIN tool_versions USING (name, version) ORDER BY name"
            self._live, self._stamp = {name: _tool(row) for name, row in self._store.rows(query)}, stamp
        return self._live

    def history(self, name: str) -> list[tuple[Tool, bool]]:
        """The newest first, each with whether it passed its tests."""
        query = "SELECT tool, tested FROM tool_versions WHERE name = ? ORDER BY version DESC"
        return [(_tool(row), bool(tested)) for row, tested in self._store.rows(query, name)]

    def is_edited(self, name: str) -> bool:
        """Whether the entry file differs from the live version."""
        from sutler.workshop import folders

        if not (tool := self.live().get(name)) or not folders.is_edited(self.folder(name), tool):
            return False
        with self._store.transaction():  # another process may be between its two steps
            self.catch_up(name)
            return name in self.live() and folders.is_edited(self.folder(name), self._live[name])

    def register(self, tool: Tool, *, from_disk: bool = False) -> Tool:
        """Makes it live, as a new version unless it equals a tested one. An edit on disk is kept as a version too."""
        with self._store.transaction():
            if not from_disk:
                self._rescue_edit(tool.name)
            same = (old for old, tested in self.history(tool.name) if tested and _gist(old) == _gist(tool))
            tool = next(same, None) or self._add(tool, tested=True)
            self._store.rows("INSERT OR REPLACE INTO live_tools VALUES (NULL, ?, ?, 0)", tool.name, tool.version)
            query = "DELETE FROM tool_versions WHERE name = ? AND version <= ?"
            self._store.rows(query, tool.name, tool.version - KEPT_VERSIONS)
        with contextlib.suppress(SutlerError):  # it is registered, and its next use reports the disk's trouble
            self.catch_up(tool.name)
        return tool

    def save_draft(self, tool: Tool, missing: dict[str, list[str]]) -> Path:
        from sutler.workshop import folders

        with self._store.transaction():
            folder = self.folder(tool.name) / (folders.DRAFT if tool.name in self.live() else "")
            folders.set_aside_edit(folder)
            folders.save(folder, self._home.root, tool, missing)
        return folder

    def catch_up(self, name: str) -> None:
        from sutler.workshop import folders

        with self._store.transaction():
            if self._store.rows("SELECT 1 FROM live_tools WHERE name = ? AND NOT on_disk", name):
                folders.save(self.folder(name), self._home.root, self.live()[name])
                shutil.rmtree(self.folder(name) / folders.DRAFT, ignore_errors=True)
                self._store.rows("UPDATE live_tools SET on_disk = 1 WHERE name = ?", name)

    def remove(self, name: str) -> None:
        with self._store.transaction():
            self._store.rows("DELETE FROM live_tools WHERE name = ?", name)
            self._store.rows("DELETE FROM tool_versions WHERE name = ?", name)
        if self.folder(name).is_symlink():
            self.folder(name).unlink()
        shutil.rmtree(self.folder(name), ignore_errors=True)

    def _add(self, tool: Tool, *, tested: bool) -> Tool:
        last = self._store.value("SELECT max(version) FROM tool_versions WHERE name = ?", tool.name) or 0
        tool = replace(tool, version=last + 1)
        self._store.rows("INSERT INTO tool_versions VALUES (?, ?, ?, ?)", tool.name, tool.version, tested, encode(tool))
        return tool

    def _rescue_edit(self, name: str) -> None:
        from sutler.workshop import folders

        with contextlib.suppress(SutlerError):  # there is nothing readable to keep
            if name not in self.live():
                folders.set_aside_edit(self.folder(name))
            elif self.is_edited(name):
                live = self.live()[name]
                code = folders.code_in(self.folder(name) / folders.entry_of(live)[0])
                self._add(replace(live, code=code), tested=False)


def _tool(row: bytes) -> Tool:
    return msgspec.convert(decode(row), Tool)


def _gist(tool: Tool) -> Tool:
    code = tool.code.removesuffix("\n")
    return replace(tool, code=code, version=0, generated_at="", model="", tenant="")

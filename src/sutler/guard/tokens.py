"""Bearer tokens for the resident Sutler. Only a token's hash is stored, and revoking it takes effect at once."""

import hashlib
import re
import secrets
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import msgspec

from sutler.core.data import decode, dumps
from sutler.core.errors import SutlerError, not_found
from sutler.system.machine import Machine

MIGRATIONS = [
    """
    CREATE TABLE tokens (
        name TEXT PRIMARY KEY,
        hash TEXT NOT NULL UNIQUE,
        project TEXT NOT NULL,
        sources TEXT NOT NULL,  -- a JSON list of aliases, or null for all
        created REAL NOT NULL
    )
    """
]
_SELECT = "SELECT name, project, sources, created FROM tokens"


class Token(msgspec.Struct, frozen=True):
    name: str
    project: Path | None
    sources: frozenset[str] | None
    created: float

    @property
    def host(self) -> str:
        return f"token:{self.name}"


class Tokens:
    def __init__(self, machine: Machine) -> None:
        machine.store.migrate("tokens", MIGRATIONS)
        self._machine = machine

    def create(self, name: str, project: Path | None, sources: Sequence[str] | None = None) -> str:
        """The token itself, which cannot be had again."""
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
            message = f"{name[:80]!r} cannot name a token: use up to 64 letters, digits, `.`, `_` and `-`."
            raise SutlerError("bad_name", message, "Choose another name.")
        token = "sutler_" + secrets.token_urlsafe(32)
        row = (name, _hash(token), str(project or ""), dumps(sources and sorted(sources)), self._machine.clock())
        try:
            self._machine.store.rows("INSERT INTO tokens VALUES (?, ?, ?, ?, ?)", *row)
        except sqlite3.IntegrityError:
            next = f"Choose another name, or first run `sutler token revoke {name}`."
            raise SutlerError("exists", f"There is already a token named {name}.", next) from None
        self._machine.audit.record("token", status="created", name=name, project=row[2], sources=sources)
        return token

    def revoke(self, name: str) -> None:
        if self.named(name) is None:
            raise not_found("token", name, (token.name for token in self.all()), "`sutler token list` shows them.")
        self._machine.store.rows("DELETE FROM tokens WHERE name = ?", name)
        self._machine.audit.record("token", status="revoked", name=name)

    def identify(self, token: str) -> Token | None:
        return next(iter(self._select("WHERE hash = ?", _hash(token))), None)

    def named(self, name: str) -> Token | None:
        return next(iter(self._select("WHERE name = ?", name)), None)

    def all(self) -> list[Token]:
        return self._select("ORDER BY name")

    def _select(self, clause: str, *parameters: str) -> list[Token]:
        return [
            Token(
                name, Path(project) if project else None, None if sources == "null" else frozenset(decode(sources)), at
            )
            for name, project, sources, at in self._machine.store.rows(f"{_SELECT} {clause}", *parameters)
        ]


def _hash(token: str) -> str:
    """A token has 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()

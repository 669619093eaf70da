"""The tables of state.db, as the migrations that make them. They run when the file is opened.

Each group is numbered on its own. To change one, append a step: a step that was released is never edited. For a change
that an older Sutler would misread and that needs no step, raise `FORMAT` in store.py.
"""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from sutler.storage.token_migration import assign_to_tenants, name_trigger_tokens

Step = str | Callable[[sqlite3.Connection, Path], None]  # SQL, or a function of the database and its folder

STATE_SCHEMA: dict[str, list[Step]] = {
    "catalog": [
        """
        CREATE TABLE sources (
            position INTEGER PRIMARY KEY AUTOINCREMENT,  -- the order in which sources get mounts
            alias TEXT NOT NULL UNIQUE,
            record TEXT NOT NULL,
            total INTEGER NOT NULL,
            held TEXT NOT NULL,
            has_extras INTEGER NOT NULL,
            error TEXT,
            generation INTEGER NOT NULL,  -- changes when running copies must stop
            revision INTEGER NOT NULL     -- changes with anything
        );
        CREATE TABLE listings (alias TEXT PRIMARY KEY, listing TEXT NOT NULL);
        CREATE TABLE catalog_clock (revision INTEGER NOT NULL);
        INSERT INTO catalog_clock VALUES (0);
        """,
        # What a source offered when it was saved, once it has listed something else.
        "CREATE TABLE saved_listings (alias TEXT PRIMARY KEY, listing TEXT NOT NULL)",
    ],
    "console": [
        """CREATE TABLE console_links (
            hash TEXT PRIMARY KEY, origin TEXT NOT NULL, project TEXT NOT NULL, expires REAL NOT NULL);
        CREATE TABLE console_sessions (
            hash TEXT PRIMARY KEY, csrf_hash TEXT NOT NULL, origin TEXT NOT NULL, project TEXT NOT NULL,
            expires REAL NOT NULL)"""
    ],
    "deliveries": [
        """CREATE TABLE deliveries (
            path TEXT NOT NULL, maker TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (path, digest));
        CREATE INDEX deliveries_by_digest ON deliveries (digest)"""
    ],
    "events": [
        """CREATE TABLE triggers (
            id TEXT PRIMARY KEY, scope TEXT NOT NULL, definition BLOB, version TEXT NOT NULL, since REAL NOT NULL,
            until REAL, count INTEGER NOT NULL DEFAULT 0, fired REAL, ended REAL, paused INTEGER NOT NULL DEFAULT 0,
            live INTEGER NOT NULL DEFAULT 0, problem TEXT NOT NULL DEFAULT '',
            chain INTEGER NOT NULL DEFAULT 0, chain_until REAL NOT NULL DEFAULT 0);
        CREATE TABLE inboxes (
            scope TEXT PRIMARY KEY, last INTEGER NOT NULL DEFAULT 0, count INTEGER NOT NULL DEFAULT 0,
            bytes INTEGER NOT NULL DEFAULT 0, dropped INTEGER NOT NULL DEFAULT 0);
        CREATE TABLE events (
            scope TEXT NOT NULL, number INTEGER NOT NULL, trigger TEXT NOT NULL, name TEXT NOT NULL, sources TEXT,
            stored REAL NOT NULL, size INTEGER NOT NULL, chain INTEGER NOT NULL, delivered INTEGER NOT NULL DEFAULT 0,
            open TEXT, action BLOB, event BLOB NOT NULL, PRIMARY KEY (scope, number));
        CREATE INDEX events_open ON events (trigger, number) WHERE open IS NOT NULL;
        CREATE INDEX events_by_age ON events (stored);
        CREATE TABLE events_seen (
            trigger TEXT NOT NULL, key TEXT NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (trigger, key)) WITHOUT ROWID;
        CREATE INDEX events_seen_by_age ON events_seen (trigger, count)""",
        "CREATE TABLE trigger_versions (trigger TEXT PRIMARY KEY, action TEXT NOT NULL, versions TEXT NOT NULL)",
        """CREATE TABLE trigger_memory (
            trigger TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (trigger, key)) WITHOUT ROWID""",
    ],
    "evidence": [
        """
        CREATE TABLE evidence (
            origin TEXT NOT NULL,
            version TEXT NOT NULL,
            registry_name TEXT NOT NULL,
            time REAL NOT NULL,
            evidence TEXT NOT NULL,
            PRIMARY KEY (origin, version)
        )
        """
    ],
    "journals": [
        """CREATE TABLE journals (id TEXT PRIMARY KEY, key TEXT NOT NULL, expires REAL NOT NULL);
        CREATE INDEX journals_by_key ON journals (key);
        CREATE TABLE journal_steps (
            journal TEXT NOT NULL, number INTEGER NOT NULL, step BLOB NOT NULL, PRIMARY KEY (journal, number))"""
    ],
    "packages.indexes": [
        """CREATE TABLE indexed_dependencies (package TEXT PRIMARY KEY, names BLOB NOT NULL);
        CREATE TABLE tool_indexes (tool TEXT, code TEXT, choice BLOB NOT NULL, PRIMARY KEY (tool, code))""",
    ],
    "packages.prefixes": [
        "CREATE TABLE prefix_uses (prefix TEXT NOT NULL, user TEXT NOT NULL, until REAL, PRIMARY KEY (prefix, user))",
    ],
    "packages.recipes": [
        "CREATE TABLE recipes (subject TEXT, version TEXT, recipe BLOB NOT NULL, PRIMARY KEY (subject, version))",
    ],
    "pins": [
        """CREATE TABLE pins (
            identity TEXT NOT NULL, name TEXT NOT NULL, digests TEXT NOT NULL, mark_counts INTEGER NOT NULL,
            definition BLOB NOT NULL, PRIMARY KEY (identity, name));
        CREATE TABLE held (
            identity TEXT NOT NULL, name TEXT NOT NULL, held BLOB NOT NULL, PRIMARY KEY (identity, name));
        CREATE TABLE marks_taken (identity TEXT PRIMARY KEY)"""
    ],
    "requests": [
        """CREATE TABLE requests (
            reference TEXT PRIMARY KEY, key TEXT NOT NULL, state TEXT NOT NULL, expires REAL NOT NULL,
            request BLOB NOT NULL);
        CREATE INDEX requests_by_key ON requests (key)""",
        """ALTER TABLE requests ADD COLUMN target TEXT NOT NULL DEFAULT '';
        ALTER TABLE requests ADD COLUMN subject TEXT NOT NULL DEFAULT '';
        CREATE INDEX requests_by_target ON requests (target, state)""",
    ],
    "rules": [
        """CREATE TABLE rules (
            id TEXT PRIMARY KEY, identity TEXT NOT NULL, host TEXT NOT NULL, until REAL, revoked INTEGER NOT NULL,
            rule BLOB NOT NULL);
        CREATE INDEX rules_by_identity ON rules (identity)"""
    ],
    "secrets": [
        """CREATE TABLE secrets (
            identity TEXT NOT NULL, name TEXT NOT NULL, place TEXT NOT NULL, reference TEXT NOT NULL,
            stamp TEXT NOT NULL,
            PRIMARY KEY (identity, name))"""
    ],
    "skills": [
        """CREATE TABLE learned (
            tenant TEXT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL, identity TEXT NOT NULL, schema TEXT NOT NULL,
            body TEXT NOT NULL, count INTEGER NOT NULL, used REAL NOT NULL,
            PRIMARY KEY (tenant, name, kind, identity, schema, body))"""
    ],
    "tokens": [
        """
        CREATE TABLE tokens (
            name TEXT PRIMARY KEY,
            hash TEXT NOT NULL UNIQUE,
            project TEXT NOT NULL,
            sources TEXT NOT NULL,  -- a JSON list of aliases, or null for all
            created REAL NOT NULL
        )
        """,
        # The tokens that `install --shared` made are the owner's own hosts.
        """
        CREATE TABLE tenants (name TEXT PRIMARY KEY, joined_to TEXT);
        ALTER TABLE tokens ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
        UPDATE tokens SET tenant = name;
        INSERT INTO tenants SELECT name, CASE WHEN sources = 'null' AND name IN (
            'installed-claude-code', 'installed-claude-desktop', 'installed-codex', 'installed-cursor',
            'installed-gemini-cli', 'installed-kimi-code', 'installed-opencode', 'installed-vscode',
            'installed-windsurf'
        ) THEN '' END FROM tokens
        """,
    ],
    "tools": [
        """CREATE TABLE tool_versions (
            name TEXT NOT NULL, version INTEGER NOT NULL, tested INTEGER NOT NULL, tool BLOB NOT NULL,
            PRIMARY KEY (name, version));
        CREATE TABLE live_tools (
            id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, version INTEGER NOT NULL,
            on_disk INTEGER NOT NULL)"""
    ],
    "trash": [
        """CREATE TABLE trash (
            id TEXT PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, about TEXT NOT NULL, removed REAL NOT NULL,
            path TEXT NOT NULL, content BLOB NOT NULL)"""
    ],
    "waiting_adds": ["CREATE TABLE waiting_adds (alias TEXT PRIMARY KEY, made REAL NOT NULL, record BLOB NOT NULL)"],
    "token_sources": [assign_to_tenants, name_trigger_tokens],  # last, since it changes rows of the groups above
}

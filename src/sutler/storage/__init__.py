"""What all Sutler processes share on disk: the SQLite databases, locks, and the trash.

Others use `store.Store` for state.db, `details` for the reasons and file names that stay out of the audit, `locks` and
`trash.Trash`. A new table or column of state.db goes in `schema`.
"""

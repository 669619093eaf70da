"""The guard decides whether an add or a call may happen, and asks the owner when it must.

app.py builds the one `guard.Guard`, and everything that decides or answers goes through it. `policy` says what needs
the owner, `rules` and `requests` store their answers, and `pins` holds back changed tool definitions.
Others may also use `description` and `prompts` to show a request, `outcomes` for what became of it, `tokens` for the
HTTP server, `waiting` for keys that the owner is asked for, `narrowing` when a source gives up access, `worktrees` for
what a repository's worktrees share, and the pure functions of `policy` and `checks`.
"""

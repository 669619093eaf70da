"""The owner's web console: a server-rendered site that needs no network and no build step.

Others use `site.ConsoleSite` to mount it, `site.serve_standalone` to run it on a port of its own,
`sessions.Sessions` to make a login link, `auth.is_loopback`, and `request_card` for the terminal.
`site` lists the routes; each page has a module.
"""

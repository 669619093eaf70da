"""Outgoing HTTP that reaches only the addresses that were granted, and Sutler's own HTTP server.

Others use `client` (the guarded client, redirects and URLs), `addresses` (what a grant covers), `retries`,
`body` (a reply as JSON, text or a file), `credentials` and `oauth` (logging in), `cookies` and `proxies`. Only the
owner's relay needs `transport`. `asgi_server` serves the console and the resident Sutler.
"""

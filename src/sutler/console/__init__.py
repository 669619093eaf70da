"""The owner's door in a browser: a server-rendered site that needs no network and no build step."""

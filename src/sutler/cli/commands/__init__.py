"""Each module here has `register(cli)`, which adds its verbs."""

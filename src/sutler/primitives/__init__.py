"""The built-in capabilities that reach this machine, the web and a few services."""

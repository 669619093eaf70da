"""Finding capabilities: the registry's mirror, the starter catalog, and ranking by keywords and by meaning."""

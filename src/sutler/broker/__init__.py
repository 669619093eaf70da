"""The verbs, the catalog, and the one path that every call takes."""

"""The owner's node: a process of its own that lets another machine read the text files under one folder."""

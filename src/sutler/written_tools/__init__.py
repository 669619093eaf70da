"""Code that an agent or the owner writes: written tools, one-off scripts, and the owner's own primitives.

app.py builds `group.Written`, `scripts.Scripts` and `owner_primitives.OwnerPrimitives`. `registrar` tests and
saves a tool, `versions` keeps its earlier forms, and `runner` runs it. The files in runtime/ run inside its sandbox.
"""

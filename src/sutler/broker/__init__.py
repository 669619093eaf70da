"""The call path, the catalog of connected sources, the pool of running ones, and mounts.

Entry points use `broker.Broker` and the functions in `operations`. To follow a call, start at `invoke.Invoker.call`;
to follow an add, at `operations.add.add`. `catalog` here is what is connected; the starter catalog is in discovery/.

The command line and the console share what they tell the owner: `health` of a source, `activity` and `sentences` for
the audit, and `schema_text`. `reasons` keeps why a call failed.
"""

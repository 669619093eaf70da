"""The resident Sutler: the same tools for many hosts, over Streamable HTTP."""

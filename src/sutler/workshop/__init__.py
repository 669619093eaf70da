"""Code that the agent or the owner wrote: saved tools, one-off scripts and one-file primitives."""

"""Guidance for each phase of a task, and what has worked here before."""

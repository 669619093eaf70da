"""Advice on one subtask for one caller. Others use `advisor.Advisor`, which decides.

Its candidates come from `connected` (the caller's own), `known` (the starter catalog) and `strangers` (the registry).
"""

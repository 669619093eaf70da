"""Confinement: what a program may see and reach, and the back ends that enforce it."""

"""Triggers, their durable inbox, and the calls that they make."""

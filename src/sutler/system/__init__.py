"""This machine: processes, the sandbox, JSON-RPC, HTTP, the store, secrets and settings."""

"""The door for hosts: Sutler as an MCP server."""

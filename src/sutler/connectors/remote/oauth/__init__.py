"""OAuth for remote MCP servers. Only logging in loads the official SDK; using and refreshing a login do not."""

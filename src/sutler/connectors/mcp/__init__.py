"""An MCP server as a source, in either protocol generation and over any transport."""

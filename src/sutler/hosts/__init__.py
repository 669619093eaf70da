"""The programs that run agents: reading their server lists, and registering Sutler in them."""

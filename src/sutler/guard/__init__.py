"""May this happen? The policy, the owner's answers, and trust in tool definitions."""

"""Static checks, as pure functions. Each finding is a sentence for the owner, and none is a verdict."""

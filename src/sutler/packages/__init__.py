"""Installing a package once, pinned, and finding out how to start it."""

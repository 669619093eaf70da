"""The words of the design as types, and the errors. Nothing here does I/O."""

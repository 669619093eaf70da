"""Language models that the owner configured, and the `llm` group that reaches them."""

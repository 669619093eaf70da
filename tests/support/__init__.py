"""What the tests share: a scratch Sutler, test servers and real programs."""

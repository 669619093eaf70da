"""Keys and logins: where they are kept, and keeping them out of all that Sutler shows.

Others use `store.Secrets`, `redaction.Redactor`, and `private_values` to tell keys from plain settings.
`templates` has the values that an imported server reads at each start, and `vaults` the forms of a reference.
"""

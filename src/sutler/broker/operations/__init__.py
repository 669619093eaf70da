"""What the nine tools and the owner's commands do, one module each. Start reading at `add.add`.

The server, the command line and the console call these functions and present what they return. `planning` holds the
first steps of an add, and `served_file` serves the file of `serve --config`.
"""

"""Starts programs, and confines third-party code under bubblewrap, Landlock or Seatbelt.

Others use `launcher.Processes`; `runtimes` also says what a program needs in order to run, and `quarantine` lists the
files that were moved out of a project.

`builder` turns a launch into a `view` of files, and one back end turns that into a command. `proxy` is the way to the
network, and `planted` removes protected files that a sandbox makes. The scripts in inside/ run within the sandbox.
"""

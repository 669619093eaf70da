#!/usr/bin/env python3
import sutler_tool  # From a shell, this line hands over to Sutler, which runs the tool confined.
def main(arguments):
    return arguments['n'] * 2

"""The `joinfit` command line.

`main` parses the arguments, and calls the function of the command's name in `commands` or `demo`.
"""

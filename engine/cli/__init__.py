"""The `joinfit` command line."""

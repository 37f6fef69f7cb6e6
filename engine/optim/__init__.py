"""Solvers and losses, which work on arrays and know nothing of jobs or SQL."""

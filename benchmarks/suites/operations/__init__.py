"""Both sides of each operation that the `paths` suite times."""

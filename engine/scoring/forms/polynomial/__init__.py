"""A polynomial in a row's numbers and levels."""

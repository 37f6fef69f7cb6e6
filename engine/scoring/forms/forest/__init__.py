"""Decision trees whose leaves add up."""

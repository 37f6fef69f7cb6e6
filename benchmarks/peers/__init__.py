"""The other tools that joinfit is timed beside, each used in the fastest way that we know."""

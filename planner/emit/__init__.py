"""Writing a plan as SQL, and as text for people."""

"""Jobs that wait in the database, and the workers that run them."""

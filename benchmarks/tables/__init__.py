"""Ridge regression over joins held in PostgreSQL: joinfit beside its peers."""

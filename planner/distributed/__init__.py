"""Planning for tables that are spread over several servers."""

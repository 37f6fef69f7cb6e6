"""Reading the user's SQL."""

"""The estimators, in a folder for each family."""

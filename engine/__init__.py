"""What users call: the API, the command line, model types, the evaluator and the registry."""

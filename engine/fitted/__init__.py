"""Trained models as users hold them, with their methods for scoring and reporting."""

"""Choosing the held-out rows so that no copy of their labels is trained on."""

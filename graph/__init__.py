"""Relational ERM: adjacency, samplers, Torch models and their trainer."""

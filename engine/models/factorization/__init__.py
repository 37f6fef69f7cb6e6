"""Factorisation machines, from the degree-2 aggregates or from the normalised relations."""

from joinfit.engine.models.factorization.machine import FactorizationMachine

__all__ = ["FactorizationMachine"]

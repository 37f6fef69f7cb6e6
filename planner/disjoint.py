"""Disjoint sets. SciPy's would take longer to import than a query takes to plan."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class DisjointSets(Generic[T]):
    """A partition of some members into sets. Each member starts in a set of its own."""

    def __init__(self, members: Iterable[T] = ()) -> None:
        self._representatives = {member: member for member in members}

    def __getitem__(self, member: T) -> T:
        """Return the member that represents the set of this one."""
        return self._representatives[member]

    def merge(self, a: T, b: T) -> None:
        """Unite the sets of two members, either of which may be new."""
        kept = self._representatives.setdefault(a, a)
        replaced = self._representatives.setdefault(b, b)
        for member, representative in self._representatives.items():
            if representative == replaced:
                self._representatives[member] = kept

    def connected(self, a: T, b: T) -> bool:
        """Say whether two members are in the same set."""
        return self[a] == self[b]

    def subset(self, member: T) -> set[T]:
        """Return the set that a member is in."""
        return {other for other in self._representatives if self.connected(member, other)}

    def subsets(self) -> list[list[T]]:
        """List the sets, and the members of each, in the order in which the members were added."""
        sets: dict[T, list[T]] = {}
        for member, representative in self._representatives.items():
            sets.setdefault(representative, []).append(member)
        return list(sets.values())

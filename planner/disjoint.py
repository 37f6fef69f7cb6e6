"""Disjoint sets. SciPy's would take longer to import than a query takes to plan."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class DisjointSets(Generic[T]):
    def __init__(self, members: Iterable[T] = ()) -> None:
        self._heads = {member: member for member in members}

    def __getitem__(self, member: T) -> T:
        """The member that stands for its set."""
        return self._heads[member]

    def merge(self, a: T, b: T) -> None:
        """Either may be new."""
        kept, gone = self._heads.setdefault(a, a), self._heads.setdefault(b, b)
        self._heads |= {member: kept for member, head in self._heads.items() if head == gone}

    def connected(self, a: T, b: T) -> bool:
        return self[a] == self[b]

    def subset(self, member: T) -> set[T]:
        return {other for other in self._heads if self.connected(member, other)}

    def subsets(self) -> list[list[T]]:
        """In the order that their members came."""
        found: dict[T, list[T]] = {}
        for member, head in self._heads.items():
            found.setdefault(head, []).append(member)
        return list(found.values())

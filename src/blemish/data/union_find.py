"""Union-find. SciPy has one, but would add a fifth to the size of the base install."""

from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import Generic, TypeVar

Member = TypeVar("Member", bound=Hashable)


class UnionFind(Generic[Member]):
    """Disjoint sets that can be merged. Each member starts in a set of its own."""

    def __init__(self, members: Iterable[Member]) -> None:
        self._sets = {member: [member] for member in members}

    def __contains__(self, member: Member) -> bool:
        return member in self._sets

    def __getitem__(self, member: Member) -> Member:
        """Return the member that represents this one's set."""
        return self._sets[member][0]

    def merge(self, first: Member, second: Member) -> None:
        """Merge the sets of two members."""
        larger, smaller = sorted((self._sets[first], self._sets[second]), key=len, reverse=True)
        if larger is not smaller:
            larger += smaller
            self._sets.update(dict.fromkeys(smaller, larger))

    def merge_all(self, members: Iterable[Member]) -> None:
        """Merge the sets of all these members."""
        for first, second in pairwise(members):
            self.merge(first, second)

    def members(self, member: Member) -> list[Member]:
        """Return the whole set that a member is in."""
        return self._sets[member]

    def connected(self, first: Member, second: Member) -> bool:
        """Say whether two members are in the same set."""
        return self._sets[first] is self._sets[second]

    def subsets(self) -> list[list[Member]]:
        """Return all the sets, including those of one member."""
        return list({own[0]: own for own in self._sets.values()}.values())

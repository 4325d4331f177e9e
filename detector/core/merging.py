"""Combines two people's edits of one list, so that neither loses theirs."""

from collections.abc import Hashable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def merged(base: Sequence[T], mine: Sequence[T], theirs: Sequence[T]) -> tuple[T, ...]:
    """Return `theirs`, with the changes that made `mine` of `base`. Twice is the same as once.

    >>> merged("ab", "bc", "abd")
    ('b', 'c', 'd')
    """
    known, kept = set(base), set(theirs)
    ours = (item for item in mine if item in kept or item not in known)
    return tuple(dict.fromkeys([*ours, *(item for item in theirs if item not in known)]))

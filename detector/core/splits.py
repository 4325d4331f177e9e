"""Dataset splits: which file and folder names denote one, and which splits to train or test on."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

TRAIN, VAL, TEST = ORDER = ("train", "val", "test")
"""The splits, from the least to the most held out."""

_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation"), VAL),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}
_FILLER = re.compile(
    r"(set|data|dataset|split|list|image|img|photo|pic|picture|label|annotation|ann|instance)s?"
    r"|bbox|bbx|box|boxes|gt|coco|voc|yolo|wider|face|oid|oidv|v|xml|json|csv|txt|dev"
)
_JOINED = re.compile(rf"(voc)?({'|'.join(_WORDS)})(set|data|images)?")


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words. A compound such as `trainset` becomes `train`."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return [joined[2] if (joined := _JOINED.fullmatch(word)) else word for word in words]


@lru_cache(4096)
def _parsed(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the one split that a name mentions, and its other meaningful words."""
    words = words_of(name)
    mentioned = {_WORDS[word] for word in words if word in _WORDS}
    rest = tuple(word for word in words if word not in _WORDS and not _FILLER.fullmatch(word))
    if mentioned == {TRAIN, VAL}:
        return TRAIN, rest
    return mentioned.pop() if len(mentioned) == 1 else None, rest


def split_named(name: str) -> str | None:
    """Return the split of a name that says nothing else.

    `instances_val2017` is such a name, and `train_station` is not.
    """
    split, rest = _parsed(name)
    return None if rest else split


def splits_among(siblings: Collection[str]) -> dict[str, str]:
    """Map the names in one folder that denote splits to those splits.

    A name counts by itself (`train`), beside a counterpart (`cats_train` and `cats_test`), or
    beside a name of either sort (`test_hard`).
    """
    alike: dict[tuple[str, ...], set[str | None]] = defaultdict(set)
    for split, rest in map(_parsed, siblings):
        alike[rest] |= {split} - {None}
    if not any(len(found) > bool(rest) for rest, found in alike.items()):
        return {}
    return {name: split for name in siblings if (split := _parsed(name)[0])}


def most_held_out(splits: Iterable[str | None]) -> str | None:
    return max(filter(None, splits), key=ORDER.index, default=None)


class Tree:
    """The splits of paths, each given as its parts below the folder that the user named."""

    def __init__(self, paths: Iterable[Sequence[str]]) -> None:
        children = defaultdict(set)
        for parts in paths:
            for depth, name in enumerate(parts):
                children[tuple(parts[:depth])].add(name)
        self._splits = {parent: splits_among(names) for parent, names in children.items()}

    def split_of(self, parts: Sequence[str]) -> str | None:
        """Return a path's split. The innermost folder that holds several splits decides.

        Without such a folder the most held-out name wins: `test/train/` is a test folder of trains.
        """
        levels = [(self._splits.get(tuple(parts[:n]), {}), name) for n, name in enumerate(parts)]
        for splits, name in reversed(levels):
            if name in splits and len(set(splits.values())) > 1:
                return splits[name]
        return most_held_out(splits.get(name) for splits, name in levels)


def chosen(present: Collection[str | None], purpose: str | None) -> set[str | None]:
    """Return the splits to use for `purpose`, which is `TRAIN`, `TEST`, or None for all.

    Images in no split are for training. A set that has only one split serves any purpose, except
    that test images are never trained on.
    """
    if purpose == TRAIN:
        return {s for s in present if s in (TRAIN, None)} or {s for s in present if s == VAL}
    if purpose == TEST:
        return next(({split} for split in (TEST, VAL) if split in present), set(present))
    return set(present)

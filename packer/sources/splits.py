"""The names that people give to splits."""

import re
from collections.abc import Collection

_AROUND = r"(\w+[-_ ])?({})([-_ ]?(set|data|images|imgs|\d{{1,4}}))?"
_TRAINING = re.compile(_AROUND.format("train(ing)?"), re.IGNORECASE)
_HELD_OUT = re.compile(_AROUND.format("val(id|idation|idate)?|dev|test(ing)?|eval(uation)?|holdout"), re.IGNORECASE)
_OTHER = re.compile(_AROUND.format("unlabell?ed|extra|pred(iction)?s?|trainval|query|gallery"), re.IGNORECASE)
UNLABELLED = re.compile("unlabell?ed|unsup", re.IGNORECASE)


class MixedNames(Exception):
    def __init__(self, splits: list[str], others: list[str]) -> None:
        self.splits, self.others = splits, others


def is_training(name: str) -> bool:
    return bool(_TRAINING.fullmatch(name)) and not UNLABELLED.search(name)


def is_validation(name: str) -> bool:
    return bool(_HELD_OUT.fullmatch(name)) and "test" not in name.lower()


def role_of(word: str) -> str:
    """Returns one spelling for each kind of split, such as "val" for valid and validation, or "" for other words."""
    if not word.isalpha() or not (_TRAINING.fullmatch(word) or _HELD_OUT.fullmatch(word)):
        return ""
    return next(filter(word.casefold().startswith, ("train", "val", "dev", "test", "eval", "holdout")), "")


def are_splits(names: Collection[str]) -> bool:
    """Raises MixedNames if the names could be splits as well as classes."""
    training = [match for name in names if (match := _TRAINING.fullmatch(name))]
    held_out = [match for name in names if (match := _HELD_OUT.fullmatch(name))]
    known = {match[0] for match in training + held_out}
    # seg_train beside seg_test is a pair of splits; bullet_train beside freight_train or blood_test is not.
    paired = {match[1] for match in training} & {match[1] for match in held_out}
    if others := [name for name in names if name not in known and not _OTHER.fullmatch(name)]:
        if paired:
            raise MixedNames(sorted(known), others)
        return False
    return bool(paired) or any(not match[1] for match in training + held_out)


def split_in(path: str) -> str:
    """Returns the last word of `path` that names a split, as in data/train-00000.parquet or val/000.tar, or ""."""
    return next(filter(role_of, reversed(re.findall(r"[a-z]+", path.lower()))), "")

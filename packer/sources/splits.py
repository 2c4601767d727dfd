"""The names that people give to splits."""

import re

_SUFFIX = r"([-_ ]?(set|data|images|imgs|\d{4}))?"
_TRAINING = re.compile(rf"train(ing)?{_SUFFIX}", re.IGNORECASE)
_HELD_OUT = re.compile(rf"(val(id|idation|idate)?|dev|test(ing)?|eval(uation)?|holdout){_SUFFIX}", re.IGNORECASE)


def is_training(name: str) -> bool:
    return bool(_TRAINING.fullmatch(name))


def is_split(name: str) -> bool:
    return is_training(name) or bool(_HELD_OUT.fullmatch(name))

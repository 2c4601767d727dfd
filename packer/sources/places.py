"""What a folder's path says about whose files it holds, apart from whether they are images or labels."""

import re
from collections.abc import Collection

from packer.sources.names import spelling_key
from packer.sources.splits import role_of

MASK_WORDS = r"masks?|segmentations?|segs?|labels?|gt|annotations?|annot|anno?|trimaps?"

_KIND_OF_FILE = re.compile(rf"images?|imgs?|jpe?gs?|pngs?|xmls?|instances|{MASK_WORDS}")
_WORD = re.compile(r"[^\d\s_./-]+|\d+")

# The names that tell a folder from its neighbours, from the outside in
Place = tuple[str, ...]


def words_in(folder: str) -> list[str]:
    """Returns the words and numbers of a path, without those that only say what kind of file it holds."""
    return _WORD.findall(_KIND_OF_FILE.sub(" ", spelling_key(folder)))


def place_of(folder: str, ignored: Collection[str] = ()) -> Place:
    """Returns the same place for train/images, training_masks and masks/train, and leaves out the words `ignored`.

    A split's word is a name of its own, so the place of train2017 has both "train" and "2017".
    """
    names: list[str] = []
    for part in folder.split("/"):
        words = [word for word in words_in(part) if word not in ignored]
        names += filter(None, map(role_of, words))
        if rest := [word for word in words if not role_of(word)]:
            names.append(" ".join(rest))
    return tuple(names)

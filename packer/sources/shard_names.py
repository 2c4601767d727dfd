"""Reads splits off the paths of shards, COCO files and annotation folders. Different names are different splits."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from packer.errors import BuildError
from packer.sources.splits import UNLABELLED, role_of, split_in

_FILE_SUFFIX = re.compile(r"(\.tar)?\.\w+\Z")
_HUGGING_FACE_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}(-[^/]*)?")
# These count the parts of a split wherever they stand, or are hashes.
_PART = re.compile(
    r"(?<![a-z0-9])((part|shard|chunk|batch|rank|worker)[-_]?\d+|\d+[-_]?of[-_]?\d+"
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{8,})(?![a-z0-9])"
)
# A number that stands alone, or several with the same separator before each, as in train-3-0007
_NUMBERS = re.compile(r"(([-_. ])\d+(\2\d+)*|\A\d+)(?![a-z0-9])")
_WORD_AND_NUMBER = re.compile(r"([a-z]+)(\d+)\Z")
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")
_MOST_YEARS = 4
_WORD_AND_SEPARATOR = re.compile(r"([^-_. /]+)([-_. /]*)")


def splits_of_shards(paths: Sequence[str]) -> list[str]:
    """Returns the split of each archive or Parquet file, or "" for all. Shard numbers are no part of a name."""
    stems = [_FILE_SUFFIX.sub("", path.lower()) for path in paths]
    cuts = list(map(_cut_number, stems))
    # 2014 is a year, unless it is one of a series that has numbers such as 1899 too, or many such numbers.
    series = {name for name, number in cuts if len(re.sub(r"\D", "", number)) > 3 and not _YEAR.search(number)}
    lone_years = Counter(name for name, number in set(cuts) if _YEAR.fullmatch(number.strip("-_. ")))
    series.update(name for name, count in lone_years.items() if count > _MOST_YEARS)
    names, exact = [], set()
    for stem, (name, number) in zip(stems, cuts, strict=True):
        if match := _HUGGING_FACE_SHARD.fullmatch(stem):
            exact.add(match[1])
            names.append(match[1])
            continue
        if (year := _YEAR.search(number)) and (name not in series or year[0] != number.strip("-_. ")):
            name += number[: year.end()]
        names.append(_up_to_split(_PART.sub("", name)))
    return _short_names(paths, names, exact)


def splits_of_paths(paths: Sequence[str]) -> list[str]:
    """Returns the split of each folder, or of each file without its suffix, or "" for all. Numbers are kept."""
    return _short_names(paths, [_up_to_split(_PART.sub("", path.lower())) for path in paths], ())


def _cut_number(stem: str) -> tuple[str, str]:
    """Returns a shard's path without the last number in its file name, and that number."""
    folder, slash, name = stem.rpartition("/")
    name = _PART.sub("", name)
    if numbers := list(_NUMBERS.finditer(name)):
        last = numbers[-1]
        return folder + slash + name[: last.start()] + name[last.end() :], last[0]
    if (match := _WORD_AND_NUMBER.search(name)) and role_of(match[1]):  # train7, but not test_v2
        return folder + slash + name[: match.start(2)], match[2]
    return folder + slash + name, ""


def _up_to_split(path: str) -> str:
    """Returns `path` as far as its last part that names a split, or "". Whatever lies below that is in the split."""
    parts = [name for part in path.split("/") if (name := part.strip("-_. "))]
    while parts and not split_in(parts[-1]):
        parts.pop()
    return "/".join(parts)


def _short_names(paths: Sequence[str], names: Sequence[str], exact: Collection[str]) -> list[str]:
    """Returns what to call the split of each path, whose full name is in `names`. Those in `exact` keep their words.

    Raises BuildError if only some of the paths name a split.
    """
    distinct = set(names)
    if not any(map(split_in, distinct)) and (len(distinct) == 1 or "" in distinct):
        return [""] * len(names)
    if "" in distinct:
        raise BuildError(
            f"Some files are named after splits such as {max(map(split_in, distinct))!r}, but "
            f"{paths[names.index('')] or 'the top folder'} is not. Rename or move it."
        )
    words = {name: _WORD_AND_SEPARATOR.findall(name) for name in distinct}
    shared = set.intersection(*({word for word, _ in name_words} for name_words in words.values()))
    names_for_word = Counter(map(split_in, distinct))
    short = {}
    for name, name_words in words.items():
        telling = "".join(word + separator for word, separator in name_words if word not in shared or split_in(word))
        word, file_name = split_in(name), telling.rpartition("/")[2]
        if not word or names_for_word[word] > 1 or UNLABELLED.search(telling):
            short[name] = telling
        elif name in exact and split_in(file_name):
            short[name] = file_name
        else:
            short[name] = word
        short[name] = short[name].strip("-_. /").replace("/", "_")
    if not all(short.values()) or len(set(short.values())) < len(short):
        return list(names)
    return [short[name] for name in names]

"""--pattern: takes the files whose paths match, and makes a column of each named part."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from packer.errors import BuildError
from packer.options import Options
from packer.sources.columns import take_splits
from packer.sources.source import Column, Item, Source

_TOKEN = re.compile(r"\{(?P<name>\w+)(?::(?P<only>[^{}]+))?\}|\*\*/|\*\*|\*|[^{}]")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}
_MOST_WILDCARDS = 12  # since each can multiply the time that a path takes to fail


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Raises ValueError if it is malformed. Letter case does not count, and each part takes as much as it can."""
    text = pattern.replace("\\", "/").removeprefix("./").lstrip("/")
    tokens = list(_TOKEN.finditer(text))
    if not text or "".join(token[0] for token in tokens) != text:
        raise ValueError(f"{pattern!r} is not a pattern such as '{{split}}/{{label}}/*.jpg'.")
    if sum(bool(token["name"]) or token[0] in _WILDCARDS for token in tokens) > _MOST_WILDCARDS:
        raise ValueError(f"{pattern!r} has over {_MOST_WILDCARDS} parts and wildcards.")
    parts, named = [], set()
    for token in tokens:
        name, only = token["name"], token["only"]
        if not name:
            parts.append(_WILDCARDS.get(token[0]) or re.escape(token[0]))
        elif not name.isidentifier():
            raise ValueError(f"{token[0]} in {pattern!r} must start with a letter.")
        elif name in named:
            parts.append(f"(?P={name})")
        else:
            choices = "|".join(map(re.escape, (only or "").split("|")))
            parts.append(f"(?P<{name}>{'.+' if only == '**' else '[^/]+' if only in (None, '*') else choices})")
            named.add(name)
    return re.compile("".join(parts), re.IGNORECASE | re.DOTALL)


def named_parts(options: Options) -> set[str]:
    return {name for pattern in options.patterns for name in compile_pattern(pattern).groupindex}


def matching(items: Sequence[Item], options: Options) -> tuple[list[int], list[str]]:
    """Returns the positions of the items that match, and a note on any others."""
    patterns = list(map(compile_pattern, options.patterns))
    does_match = [any(pattern.fullmatch(item.path) for pattern in patterns) for item in items]
    others = [item.path for item, matches in zip(items, does_match, strict=True) if not matches]
    if len(others) == len(items):
        raise BuildError(
            f"No image matches --pattern {options.patterns[0]!r}. It must match the whole of a path such as "
            f"{others[0]}; * stays within a folder, and ** crosses folders."
        )
    notes = [f"Images ignored for not matching --pattern: {len(others):,}, such as {others[0]}"] if others else []
    return list(compress(range(len(items)), does_match)), notes


def apply_patterns(source: Source, options: Options) -> Source:
    """Keeps the items that match, with a column for each named part. The first pattern that matches a path counts."""
    positions, notes = matching(source.items, options)
    source, patterns = source.subset(positions, *notes), list(map(compile_pattern, options.patterns))
    table: dict[str, list[str | None]] = {name: [] for pattern in patterns for name in pattern.groupindex}
    for item in source.items:
        parts = next(filter(None, (pattern.fullmatch(item.path) for pattern in patterns))).groupdict()
        for name, values in table.items():
            values.append(parts.get(name))
    if splits := take_splits(table, None):
        source = source.with_splits(splits)
    columns = {name: Column(values, is_from_names=True) for name, values in table.items()}
    has_own_labels = "boxes" in source.columns or (source.columns and "label" not in columns)
    labels = source.labels if has_own_labels else ("label",) if "label" in columns else None
    return replace(source, columns=source.columns | columns, labels=labels)

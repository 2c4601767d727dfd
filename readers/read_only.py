"""`dataset.targets` and `dataset.samples`. They refuse edits, since an edit would change nothing that is read."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

READ_ONLY = (
    "targets and samples are the pack's own. To relabel, use target_transform or override __getitem__. "
    "To leave samples out, use torch.utils.data.Subset."
)


def refuse_edit(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(READ_ONLY)


class ReadOnlyList(list[Any]):
    """A list that refuses edits. Its slices and copies are plain lists."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse_edit
    append = extend = insert = pop = remove = clear = sort = reverse = refuse_edit

    def __init__(self, targets: Iterable[Any]) -> None:
        super().__init__(_ReadOnlyFields(target) if isinstance(target, dict) else target for target in targets)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class _ReadOnlyFields(dict[str, Any]):
    """One sample's labels, in a pack with several. Its copies are plain dicts."""

    __setitem__ = __delitem__ = __ior__ = refuse_edit
    update = setdefault = pop = popitem = clear = refuse_edit

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


class LazySequence(Sequence[Any]):
    """Reads each entry on demand, since all of a pack's masks at once would not fit in memory."""

    __setitem__ = __delitem__ = refuse_edit

    def __init__(self, read: Callable[[int], Any], samples: range) -> None:
        self._read, self._samples = read, samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._read, self._samples[index]))
        return self._read(self._samples[index])

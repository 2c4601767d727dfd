"""Names from a pack, which may be anything, to file names that are safe on every system."""

import re

from packer.sources.names import is_litter, spelling_key, without_image_suffix

_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\ud800-\udfff]')
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_NAME_BYTES = 200


def safe_name(name: str) -> str:
    """Returns the name as one part of a path, which is never hidden and never leads elsewhere."""
    name = _FORBIDDEN.sub("_", name).encode()[:_NAME_BYTES].decode(errors="ignore").strip().rstrip(". ")
    return f"_{name}" if not name or is_litter(name.lower()) or _DEVICES.match(name) else name


class Stems:
    """Gives each sample a path of its own, less the suffix, also where the disk ignores letter case."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def take(self, folders: list[str], source_path: str) -> str:
        name = without_image_suffix(source_path.rpartition("/")[2])
        first = stem = "/".join([*folders, safe_name(name)])
        while spelling_key(stem) in self._uses:
            self._uses[spelling_key(first)] += 1
            stem = f"{first}_{self._uses[spelling_key(first)]}"
        self._uses[spelling_key(stem)] = 1
        return stem

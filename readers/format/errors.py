"""What can go wrong in reading a pack. Users only ever see PackError."""

RESTORE = "Copy the pack again, or rebuild it with `packer build --overwrite`."


class PackError(Exception):
    """A pack cannot be read. The message names the pack, what was found and what to do."""


class Unreachable(PackError):
    """A server does not answer, fails or refuses. That says nothing about the pack."""


class NeedsUpgrade(Exception):
    """A well-formed header names something that a later release has added. The message says what."""

"""The one error that reading a pack raises."""

RESTORE = "Copy the pack again, or rebuild it with `packer build --overwrite`."


class PackError(Exception):
    """A pack cannot be read. The message names the pack, what was found and what to do."""

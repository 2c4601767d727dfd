"""A pack's folder at a path or a URL, through fsspec."""

import logging
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from readers.format.errors import PackError
from readers.format.files import is_url
from readers.format.header import HEADER_NAME, Header, parse_header, read_header

Result = TypeVar("Result")
_log = logging.getLogger(__name__)

_PAUSES_SECONDS = (0.2, 1, 4)
_CONNECT_SECONDS, _SILENCE_SECONDS = 15, 60
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "hf": "hf"}
_WEB = ("http", "https")
_SECRETS = re.compile(r"(?<=://)\S*@(?=[^\s/@]*(?:/|\Z))|\?\S+")


class DamagedReply(Exception):
    """The bytes that came are not those that the header lists."""


class Place:
    """Its `name` and its errors hold no credentials. `local` is its path, unless it is remote."""

    def __init__(self, location: str) -> None:
        self.name = _SECRETS.sub("", location) if location.lower().startswith(_WEB) else _without_password(location)
        self._secrets = re.findall(r"://[^/:@]*:(\S+)@", location) + re.findall(r"^https?://([^/:@]+)@", location)
        self.local = None if is_url(location) else Path(location).expanduser()
        protocol, _, rest = location.partition("://")
        self.is_web = not self.local and protocol.lower() in _WEB
        if self.local:
            self.name, self._files, self._root = location, fsspec.filesystem("file"), self.local.absolute().as_posix()
            return
        if not rest.strip("/"):
            raise PackError("A URL needs two slashes and then a bucket or a host, such as s3://bucket/out.lmdb.")
        rest = re.sub("//+", "/", rest)
        if "?" in rest:
            raise PackError(f"{self.name} has a query, as a link to one file does. Give the URL of the pack's folder.")
        try:
            self._files, root = fsspec.url_to_fs(f"{protocol.lower()}://{rest}", **self._options())
        except ImportError:
            extra = "http" if self.is_web else _EXTRAS.get(protocol.lower())
            remedy = f"Install lmdb-packer[{extra}]" if extra else "Install fsspec's back end for it"
            raise PackError(f"{protocol}:// needs a package that is not installed. {remedy}.") from None
        except Exception as error:
            raise self._failure(error) from None
        self._root = root.rstrip("/")
        if protocol.lower() == "file":
            self.local = Path(self._root)

    def header(self) -> Header | None:
        """Returns None if a remote place has none."""
        if self.local:
            return read_header(self.local)

        def read() -> Header | None:
            try:
                return parse_header(self._files.cat_file(self._path(HEADER_NAME)), self.name)
            except FileNotFoundError:
                return None

        return self.retried(read)

    def sizes(self) -> dict[str, int]:
        """Returns the size of each entry by its name."""

        def listed() -> list[dict[str, Any]]:
            self._files.invalidate_cache()
            try:
                return self._files.ls(self._root, detail=True)
            except FileNotFoundError:
                return []

        entries = {entry["name"].removeprefix(self._root).strip("/"): entry for entry in self.retried(listed)}
        return {name: entry["size"] for name, entry in entries.items() if name or entry["size"]}

    def download(self, name: str, path: Path) -> None:
        """Makes one attempt, so that the caller can check the bytes within `retried`."""
        self._files.get_file(self._path(name), str(path))

    def upload(self, path: Path, name: str) -> None:
        self.retried(lambda: self._files.put_file(str(path), self._path(name)))

    def remove(self, name: str) -> None:
        self.retried(lambda: self._files.rm_file(self._path(name)))

    def retried(self, request: Callable[[], Result]) -> Result:
        """Raises PackError once another attempt is of no use. Each back end has exceptions of its own."""
        pauses = [] if self.local else list(_PAUSES_SECONDS)
        while True:
            try:
                return request()
            except Exception as error:
                is_lasting = isinstance(error, FileNotFoundError) or _is_refusal(error)
                if is_lasting or not pauses:
                    raise self._failure(error) from None
                _log.warning("%s Trying again.", self._failure(error))
                time.sleep(pauses.pop(0))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _options(self) -> dict[str, Any]:
        if not self.is_web:
            return {}
        import aiohttp  # whose own limit is five minutes for a whole file, however well that flows

        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS)
        return {"client_kwargs": {"timeout": timeout, "trust_env": True}}

    def _failure(self, error: Exception) -> PackError:
        cause = str(error) or type(error).__name__
        for secret in self._secrets:
            cause = cause.replace(secret, "...")
        cause = _SECRETS.sub("", cause)
        if isinstance(error, PackError):
            return PackError(cause)
        if _is_refusal(error):
            return PackError(f"Access to {self.name} was refused ({cause}). Check your credentials and permissions.")
        if isinstance(error, FileNotFoundError):
            return PackError(
                f"Something is missing at {self.name} ({cause}). A pack must be whole, and a bucket must exist."
            )
        return PackError(f"{self.name} could not be read or written ({cause}).")


def _without_password(location: str) -> str:
    """In other URLs than the web's, an @ also marks a container or a revision."""
    return re.sub(r"(?<=://)[^/:@]*:\S*@|\?.*", "", location)


def _is_refusal(error: Exception) -> bool:
    is_forbidden = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
    return is_forbidden or "Credentials" in type(error).__name__

"""A pack's folder at a path or a URL, through fsspec."""

import logging
import os
import random
import re
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from readers.format.errors import PackError, Unreachable
from readers.format.files import is_url, without_credentials
from readers.format.header import HEADER_NAME, Header, parse_header, read_header

Result = TypeVar("Result")
_log = logging.getLogger(__name__)

# A server that has answered before is given longer to come back, since a training run is at stake.
_PAUSES_SECONDS, _FURTHER_PAUSES_SECONDS = (0.2, 1, 4), (10, 15, 30)
_CONNECT_SECONDS, _SILENCE_SECONDS, _RANGE_SECONDS = 15, 30, 300
_SECONDS_BETWEEN_WARNINGS = 10
_CONNECTIONS, _BUFFER_BYTES = 64, 2 << 20
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "hf": "hf"}
_PUBLIC_OPTIONS = re.compile("endpoint|region|profile|project|account_name")
_URLS = re.compile(r"\w+://[^\s'\"]+")


class DamagedReply(Exception):
    """The bytes that came are not those that the header lists. Another attempt may get the right ones."""


class Damaged(PackError):
    """Every attempt got wrong bytes."""


class Missing(PackError):
    """A file or a bucket does not exist."""


class Place:
    """Its `name` and its errors hold no credentials. `local` is its path, unless it is remote.

    It pickles, and works after a fork: each process makes its own connections.
    """

    def __init__(self, location: str, storage_options: Mapping[str, Any] | None = None) -> None:
        self.name, self._options = without_credentials(location), dict(storage_options or {})
        self._secrets = re.findall(r"://[^/:@]*:(\S+)@", location) + re.findall(r"^https?://([^/:@]+)@", location)
        self._secrets += _secrets_in(self._options)
        self._has_answered, self._warned_at = False, -float(_SECONDS_BETWEEN_WARNINGS)
        # A forked process keeps its parent's too, since closing them there would disturb the parent's connections.
        self._filesystems: dict[int, Any] = {}
        self.local = None if is_url(location) else Path(location).expanduser()
        protocol, _, rest = (f"file://{self.local.absolute().as_posix()}" if self.local else location).partition("://")
        self._protocol = protocol.lower()
        self.is_web = self._protocol in ("http", "https")
        if self.local:
            self._url = self._root = rest
            return
        if not rest.strip("/"):
            raise PackError("A URL needs two slashes and then a bucket or a host, such as s3://bucket/out.lmdb.")
        if re.match(r"[^/@]*:(?!\d+/)[^@]*[/?#][^@]*@", rest):
            raise PackError(f"The password in {self.name} has a /, ? or #. Write those as %2F, %3F and %23.")
        if "?" in rest:
            raise PackError(f"{self.name} has a query, as a link to one file does. Give the URL of the pack's folder.")
        self._url = f"{self._protocol}://{re.sub('//+', '/', rest)}"
        self._filesystems[os.getpid()], root = self._connect()
        self._root = root.rstrip("/")
        if self._protocol == "file":
            self.local = Path(self._root)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_filesystems": {}}

    def whole_header(self) -> Header:
        if header := self.header():
            return header
        raise PackError(f"{self.name} has no {HEADER_NAME}, so it is no whole pack. Check the URL.")

    def header(self) -> Header | None:
        """Returns None if a remote place has none."""
        if self.local:
            return read_header(self.local)

        def read() -> Header | None:
            try:
                content = self._files.cat_file(self._path(HEADER_NAME))
            except FileNotFoundError:
                return None
            if content.lstrip().startswith(b"<"):
                raise PermissionError("the server sent a web page, such as a login form")
            return parse_header(content, self.name)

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

    def size(self, name: str) -> int:
        """Makes one attempt."""
        self._files.invalidate_cache()
        return self._files.size(self._path(name))

    def read(self, name: str, start: int, stop: int) -> bytes:
        """Makes one attempt at that range of a file."""
        deadline = {"timeout": _RANGE_SECONDS} if self._files.async_impl else {}
        return self._files.cat_file(self._path(name), start=start, end=stop, **deadline)

    def check_serves_ranges(self) -> None:
        with suppress(Missing):  # which reading the header reports
            if self.is_web and len(self.retried(lambda: self.read(HEADER_NAME, 0, 1))) > 1:
                raise Unreachable(
                    f"The server of {self.name} ignores Range requests, so samples cannot be read from it. Use a "
                    "server that supports them, such as nginx, or fetch the pack with `packer copy`."
                )

    def retried(self, request: Callable[[], Result]) -> Result:
        """Raises PackError once another attempt is of no use. Each back end has exceptions of its own."""
        attempts = 0
        while True:
            try:
                result = request()
            except Exception as error:
                pauses, attempts = self._pauses_after(error), attempts + 1
                if attempts > len(pauses):
                    raise self._failure(error) from None
                is_exiting = not threading.main_thread().is_alive()
                if time.monotonic() - self._warned_at >= _SECONDS_BETWEEN_WARNINGS and not is_exiting:
                    self._warned_at = time.monotonic()
                    _log.warning("%s Trying again.", self._failure(error))
                time.sleep(pauses[attempts - 1] * random.SystemRandom().uniform(0.7, 1.3))
            else:
                self._has_answered = True
                return result

    def _pauses_after(self, error: Exception) -> tuple[float, ...]:
        is_mistake = isinstance(error, TypeError) or type(error).__name__ == "ParamValidationError"
        if self.local or isinstance(error, FileNotFoundError) or _is_refusal(error) or is_mistake:
            return ()
        if self._has_answered and not _is_damage(error):
            return _PAUSES_SECONDS + _FURTHER_PAUSES_SECONDS
        return _PAUSES_SECONDS

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    @property
    def _files(self) -> Any:
        process = os.getpid()
        if process not in self._filesystems:
            self._filesystems.setdefault(process, fsspec.filesystem("file") if self.local else self._connect()[0])
        return self._filesystems[process]

    def _connect(self) -> tuple[Any, str]:
        try:
            options = dict(self._options)
            for name, defaults in self._default_options().items():
                options[name] = defaults | options.get(name, {})
            return fsspec.url_to_fs(self._url, **options | {"skip_instance_cache": True})
        except ImportError:
            extra = "http" if self.is_web else _EXTRAS.get(self._protocol)
            remedy = f"Install lmdb-packer[{extra}]" if extra else "Install fsspec's back end for it"
            raise PackError(f"{self._protocol}:// needs a package that is not installed. {remedy}.") from None
        except Exception as error:
            raise self._failure(error) from None

    def _default_options(self) -> dict[str, dict[str, Any]]:
        if _EXTRAS.get(self._protocol) == "s3":
            configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            return {"config_kwargs": {"max_pool_connections": _CONNECTIONS} | configured}
        if not self.is_web:
            return {}
        import aiohttp  # whose own limit is five minutes for a whole file, however well that flows

        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS)
        # To heed the environment, aiohttp looks for a proxy and a netrc file on every request, in threads of its own.
        has_settings = bool(urllib.request.getproxies() or aiohttp.helpers.netrc_from_env())
        headers = {"Accept-Encoding": "identity"}  # a server that compresses a reply ignores its range
        options = {"timeout": timeout, "trust_env": has_settings, "read_bufsize": _BUFFER_BYTES, "headers": headers}
        return {"client_kwargs": options}

    def _failure(self, error: Exception) -> PackError:
        cause = str(error) or type(error).__name__
        for secret in self._secrets:
            cause = cause.replace(secret, "...")
        cause = _URLS.sub(lambda url: without_credentials(url[0]), cause)
        if isinstance(error, PackError):
            return PackError(cause)
        if _is_refusal(error):
            return Unreachable(f"Access to {self.name} was refused ({cause}). Check your credentials and permissions.")
        if isinstance(error, FileNotFoundError):
            return Missing(
                f"Something is missing at {self.name} ({cause}). A pack must be whole, and a bucket must exist."
            )
        kind = Damaged if isinstance(error, DamagedReply) else Unreachable
        return kind(f"{self.name} could not be read or written ({cause}).")


def _secrets_in(options: Any) -> Iterator[str]:
    if isinstance(options, str) and len(options) > 3:
        yield options
    elif isinstance(options, Mapping):
        for name, value in options.items():
            if not _PUBLIC_OPTIONS.search(str(name)):
                yield from _secrets_in(value)
    elif isinstance(options, list | tuple):
        for value in options:
            yield from _secrets_in(value)


def _is_damage(error: Exception) -> bool:
    return isinstance(error, DamagedReply | PackError)


def _is_refusal(error: Exception) -> bool:
    is_forbidden = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
    return is_forbidden or "Credentials" in type(error).__name__

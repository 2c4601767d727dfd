"""An S3 server, and a web server that can fail, both on loopback."""

import os
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

FAULTS = [500, 503, 429, "dropped", "short", "damaged", "silent"]
KEY, SECRET = "tester", "a-secret-of-the-tests"


@contextmanager
def s3_server(root):
    """Yields the variables that lead a client to it, and nowhere else. It has the bucket "bucket"."""
    if not shutil.which("minio"):
        pytest.skip("MinIO is not installed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (root / "data/bucket").mkdir(parents=True)
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", "--address", address, root / "data"]
    with subprocess.Popen(command, env=settings | {"PATH": os.environ["PATH"], "HOME": str(root)}) as server:
        try:
            for _ in range(300):
                with suppress(OSError), urllib.request.urlopen(f"http://{address}/minio/health/cluster", timeout=5):
                    break
                time.sleep(0.1)
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_CONFIG_FILE": os.devnull,
                "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            }
        finally:
            server.kill()


class _Handler(SimpleHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        fault = server.fault_for(self.path)
        time.sleep(server.delay)
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault or 404)
        self.close_connection = fault is not None
        if fault in ("silent", "dropped"):
            return time.sleep(fault == "silent")
        content = path.read_bytes()
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not server.serves_ranges or (path.suffix == ".json" and "gzip" in self.headers["Accept-Encoding"]):
            asked = None  # as nginx does with what it may compress
        start, stop = (int(asked[1]), int(asked[2]) + 1) if asked else (0, len(content))
        content = content[start:stop]
        server.served.append((path.name, start, len(content)))
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        if fault == "damaged":
            content = bytes(byte ^ 1 for byte in content)
        self.wfile.write(content[:-9] if fault == "short" else content)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size, block_on_close = 256, False
    delay, serves_ranges = 0, True

    def handle_error(self, request, address):
        """Clients hang up when they please."""

    def served_bytes(self, prefix="shard"):
        return sum(size for name, _, size in self.served if name.startswith(prefix))


@contextmanager
def web_server(root):
    """Set its `fault_for` to a function from a request's path to a status, the name of a fault, or None.

    `served` lists each reply's file, start and size.
    """
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=root)) as server:
        server.fault_for, server.url, server.served = lambda path: None, f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

"""An S3 server, and a web server that can fail, both on loopback."""

import os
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
    def do_GET(self):
        fault = self.server.fault_for(self.path)
        if fault is None:
            return super().do_GET()
        if isinstance(fault, int):
            return self.send_error(fault)
        content = Path(self.translate_path(self.path)).read_bytes()
        if fault == "silent":
            time.sleep(1)
        elif fault != "dropped":
            self.send_response(200)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content[:-9] if fault == "short" else content[:-9] + b"123456789")

    def log_message(self, *arguments):
        pass


@contextmanager
def web_server(root):
    """Set its `fault_for` to a function from a request's path to a status, the name of a fault, or None."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=root)) as server:
        server.fault_for, server.url = lambda path: None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

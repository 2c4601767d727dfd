"""Serves a folder on loopback, to HTTP and S3 clients alike, and delays each reply: ROOT SECONDS.

It prints its port. `/served` answers with the bytes that it has sent since that was last asked.
"""

import os
import re
import sys
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

sent: list[int] = []


class Handler(SimpleHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        if self.path == "/served":
            self.send_response(204)
            self.send_header("Bytes", str(sum(sent)))
            self.end_headers()
            return sent.clear()
        time.sleep(float(sys.argv[2]))
        if not os.path.isfile(path := self.translate_path(self.path)):
            return self.send_error(404)
        size = os.path.getsize(path)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), min(size, int(asked[2] or size) + 1)) if asked else (0, size)
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("Content-Length", str(stop - start))
        self.send_header("Last-Modified", self.date_time_string(0))
        self.send_header("ETag", '"0"')
        self.end_headers()
        if self.command == "GET" and stop > start:
            with open(path, "rb") as file:
                sent.append(self.connection.sendfile(file, start, stop - start))

    do_HEAD = do_GET

    def log_message(self, *arguments: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *arguments: object) -> None:
        """Clients hang up when they please."""


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with Server(("127.0.0.1", 0), partial(Handler, directory=sys.argv[1])) as server:
        print(server.server_port, flush=True)
        server.serve_forever()

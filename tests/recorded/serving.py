"""A real server on a temporary database, and the real command."""

import contextlib
import http.client
import io
import json
import re
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

HEADERS = ("content-type", "www-authenticate", "allow", "retry-after", "location")


class Server:
    database = "served.db"

    def __enter__(self):
        command = [sys.executable, "-m", "gemmwise", "serve", "--port", "0", "--no-auto-refit"]
        command += ["--database", self.database, "--lease-seconds", "3600"]
        log = Path("server.log")
        with log.open("w") as stderr:
            self._process = subprocess.Popen(command, stderr=stderr)
        while not (found := re.search(r"serving at http://(\S+)", log.read_text())):
            if self._process.poll() is not None:
                raise RuntimeError(log.read_text())
            time.sleep(0.05)
        self.url = f"http://{found[1]}"
        self._connection = http.client.HTTPConnection(found[1], timeout=600)
        return self

    def __exit__(self, *_):
        self._connection.close()
        self._process.terminate()
        self._process.wait()

    def send(self, request, body=None, headers=None):
        """`request` is a method and a path. A body that is not bytes goes as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | (headers or {})
        headers = {name: value for name, value in headers.items() if value is not None}
        self._connection.request(*request.split(" ", 1), body, headers)
        response = self._connection.getresponse()
        data = response.read()
        answer = {"status": response.status}
        answer |= {name: value for name in HEADERS if (value := response.getheader(name))}
        if response.status >= 500 or "Content-Length" in headers:
            self._connection.close()
        if data and "json" in answer.get("content-type", ""):
            return answer | {"body" if response.status < 400 else "error": json.loads(data)}
        if request == "GET /metrics":
            answer["body"] = " ".join(sorted(re.findall(r"# TYPE (gemmwise\S+)", data.decode())))
        return answer

    def stored_keys(self):
        with contextlib.closing(sqlite3.connect(self.database)) as database:
            for table in ("problems", "configs"):
                rows = database.execute(f"SELECT key, hex(digest) FROM {table}").fetchall()
                yield f"stored keys of {table}", {key: digest[:12] for key, digest in sorted(rows)}


def run_command(*words):
    """The exit code, standard output and standard error."""
    from gemmwise.cli import main

    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with mock.patch.multiple(sys, argv=["gemmwise", *words], stdout=out, stderr=err):
        try:
            main()
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
        except Exception as error:
            code = f"uncaught {type(error).__name__}"
    return code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()

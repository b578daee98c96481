"""A package index on loopback, over a folder of wheels."""

import base64
import json
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serve_index(
    folder,
    yanked=(),
    credentials=None,
    ranges=True,
    wheel_status=200,
    cut=None,
    faults=None,
    tls=None,
    as_json=False,
):
    """Yields the index's URL. It serves no metadata files. `tls` is a server's SSL context.

    `cut` maps a wheel's name to the byte at which the tool's next whole download of it breaks off.
    `faults(path, agent)` may give a status to answer with, or "cut".
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            expected = credentials and f"Basic {base64.b64encode(credentials.encode()).decode()}"
            name = self.path.strip("/").split("/")[-1]
            fault = faults and faults(self.path, self.headers["User-Agent"])
            if fault == "cut":
                self.reply(200, (folder / name).read_bytes(), {}, 100)
            elif fault:
                self.reply(fault, b"", {})
            elif expected and self.headers["Authorization"] != expected:
                self.reply(401, b"", {"WWW-Authenticate": 'Basic realm="index"'})
            elif name.endswith(".whl"):
                self.send_wheel(name, (folder / name).read_bytes())
            else:
                wheels = sorted(folder.glob(f"{name.replace('-', '_')}-*.whl"))
                if as_json and wheels:
                    files = [
                        {"filename": w.name, "url": f"/files/{w.name}", "hashes": {}}
                        | {"yanked": w.name.split("-")[1] in yanked}
                        for w in wheels
                    ]
                    body = json.dumps(
                        {"meta": {"api-version": "1.0"}, "name": name, "files": files}
                    )
                    kind = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
                    return self.reply(200, body.encode(), kind)
                page = "".join(self.anchor(wheel.name) for wheel in wheels)
                status = 200 if wheels or name == "simple" else 404
                self.reply(status, page.encode(), {"Content-Type": "text/html"})
            return None

        do_HEAD = do_GET

        def anchor(self, name):
            mark = ' data-yanked=""' if name.split("-")[1] in yanked else ""
            return f'<a href="/files/{name}"{mark}>{name}</a>'

        def send_wheel(self, name, content):
            wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
            if not wanted and name in (cut or {}) and "uv/" not in self.headers["User-Agent"]:
                self.reply(200, content, {}, cut.pop(name))
            elif wanted and ranges and int(wanted[1]) >= len(content):
                self.reply(416, b"", {})
            elif wanted and ranges:
                start, end = int(wanted[1]), min(int(wanted[2] or len(content)), len(content) - 1)
                where = {"Content-Range": f"bytes {start}-{end}/{len(content)}"}
                self.reply(206, content[start : end + 1], where)
            else:
                self.reply(wheel_status, content, {"Accept-Ranges": "bytes"} if ranges else {})

        def reply(self, status, body, headers, length=None):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[:length])

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.05])
        thread.start()
        try:
            login = f"{credentials}@" if credentials else ""
            yield f"http{'s' * bool(tls)}://{login}127.0.0.1:{server.server_port}/simple"
        finally:
            server.shutdown()
            thread.join()


def closed_port():
    """A loopback port that this process has just held, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        return held.getsockname()[1]

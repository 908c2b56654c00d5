"""The ways in which an operator reaches the page, each on loopback with a ledger of its own."""

import json
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from uuid import uuid4

PREFIX = "/tools/idem"


def run(*command: str) -> str:
    return subprocess.check_output(command, text=True, timeout=120).strip()


@contextmanager
def listening(*command: str) -> Iterator[str]:
    """Starts `idem serve` or `idem ui`, and gives its URL with a slash at the end."""
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield json.loads(server.stdout.readline())["url"].rstrip("/") + "/"
        finally:
            server.kill()


def connect(url: str) -> HTTPConnection:
    return HTTPConnection(url.split("/")[2], timeout=60)


@dataclass
class Agent:
    """Makes calls through the HTTP API."""

    url: str
    token: str

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        server = connect(self.url)
        headers = {"Authorization": f"Bearer {self.token}"}
        server.request("POST", path, json.dumps(body), headers)
        answer: dict[str, Any] = json.load(server.getresponse())
        server.close()
        return answer

    def call(
        self, tool: str, order: str, ending: dict[str, Any], **more: Any
    ) -> dict[str, Any]:
        """Begins a call, and ends it so if it runs."""
        claim = {"claim": str(uuid4())}
        call = {"tool": tool, "arguments": {"order": order}, "business_key": order}
        answer = self.post("/v1/calls", claim | call | more)
        if answer["answer"] == "run":
            self.post(f"/v1/calls/{answer['key']}/settle", claim | ending)
        return answer


def certificate(folder: Path) -> tuple[str, str]:
    chain, key = str(folder / "chain.pem"), str(folder / "key.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    command = ["openssl", *request.split(), "-subj", "/CN=127.0.0.1"]
    subprocess.run(
        [*command, "-out", chain, "-keyout", key], check=True, capture_output=True
    )
    return chain, key


@contextmanager
def proxying(upstream: str, chain: str, key: str) -> Iterator[str]:
    """Ends TLS, and serves `upstream` beneath PREFIX. It rewrites no reply."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self) -> None:
            if not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            added = {"X-Forwarded-Proto": "https", "X-Forwarded-Prefix": PREFIX}
            server = connect(upstream)
            path = self.path.removeprefix(PREFIX)
            server.request(self.command, path, body, dict(self.headers) | added)
            reply = server.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.read())
            server.close()

        def handle(self) -> None:
            # Chromium's first handshake ends when it sees the certificate.
            with suppress(ssl.SSLError):
                super().handle()

        do_GET = do_POST = forward

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.socket = context.wrap_socket(
            proxy.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}{PREFIX}/"
        finally:
            proxy.shutdown()

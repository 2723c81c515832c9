"""A proxy on loopback that speaks HTTP and SOCKS 5, and leads every name to one local port."""

import base64
import os
import select
import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class _Handler(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        with suppress(OSError):
            if self.connection.recv(1, socket.MSG_PEEK) == b"\x05":
                self.socks()
            else:
                self.http()

    def socks(self):
        read = self.rfile.read
        read(read(2)[1])
        self.wfile.write(b"\x05\x00")
        kind = read(4)[3]
        host = read(read(1)[0]).decode() if kind == 3 else socket.inet_ntoa(read(4))
        self.server.asked.append(f"SOCKS {host}:{int.from_bytes(read(2))}")
        self.wfile.write(bytes([5, 5 if self.server.refusal else 0, 0, 1, *bytes(6)]))
        if not self.server.refusal:
            self.relay(b"")

    def http(self):
        method, target, _ = self.rfile.readline().decode().split()
        headers = b"".join(iter(lambda: self.rfile.readline().removeprefix(b"\r\n"), b""))
        self.server.asked.append(f"{method} {target}")
        refusal = self.server.refusal
        if self.server.login and base64.b64encode(self.server.login.encode()) not in headers:
            refusal = "407 Proxy Authentication Required"
        if refusal:
            head = f"HTTP/1.1 {refusal}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            self.wfile.write(head.encode())
        elif method == "CONNECT":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.relay(b"")
        else:
            path = urlsplit(target)._replace(scheme="", netloc="").geturl()
            head = f"{method} {path} HTTP/1.1\r\nConnection: close\r\n"
            self.relay(head.encode() + headers + b"\r\n")

    def relay(self, first):
        with socket.socket() as server:
            server.connect(("127.0.0.1", self.server.leads_to))
            server.sendall(first)
            other = {server: self.connection, self.connection: server}
            while True:
                for side in select.select(other, [], [])[0]:
                    if not (data := side.recv(65536)):
                        return
                    other[side].sendall(data)


@contextmanager
def proxy(leads_to=None, *, refusal=None, login=None):
    """Its `address` is host and port, and `asked` lists what it was asked to reach."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads = True
        server.leads_to, server.refusal, server.login, server.asked = leads_to, refusal, login, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def set_proxies(monkeypatch, **variables):
    """Make these the only proxy variables, whatever the machine has."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

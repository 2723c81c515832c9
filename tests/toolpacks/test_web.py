"""Nothing here can reach a network: names are faked, and every connection is to our own server."""

import gzip
import socket
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import anyio
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import error, gateway, text, value
from tests.support.proxies import proxy, set_proxies
from toolpacks.web import download, pack

PUBLIC, PUBLIC_V6, PRIVATE = "93.184.216.34", "2606:2800:220:1::1", "10.1.2.3"
SITE = "http://site.test"
PAGE = """<title>Café</title><style>p {}</style><nav><a href="/">Home</a></nav>
<h1>Menu</h1><p>Crème, <a href="menu.pdf">prices</a><script>track()</script>"""
JSON = '{"items": [{"name": "tea"}], "id": 12345678901234567890123}'
ROUTES = {
    "/shop/": (200, {"Content-Type": "text/html; charset=cp1252"}, PAGE.encode("cp1252")),
    "/api": (
        200,
        {"Content-Type": "application/json", "Content-Encoding": "gzip"},
        gzip.compress(JSON.encode()),
    ),
    "/text": (200, {"Content-Type": "text/plain"}, "a < é".encode()),
    "/image": (200, {"Content-Type": "image/png"}, b"\x89PNG"),
    "/bomb": (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(6_000_000))),
    "/broken": (200, {"Content-Encoding": "gzip"}, b"not gzip"),
    "/loop": (302, {"Location": "/loop"}, b""),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        path, _, target = self.path.partition("?")
        status, headers, body = ROUTES.get(path, (404, {}, b"Nothing here"))
        if path == "/to":
            status, headers = 302, {"Location": unquote(target), "Set-Cookie": "a=b"}
        with suppress(OSError):
            self.send_response(200 if path == "/drip" else status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)
            while path == "/drip" and not self.server.closing.wait(0.02):
                self.wfile.write(b".")

    def log_message(self, *_):
        pass


class Network(ThreadingHTTPServer):
    """The only peer there is. It notes where each connection was meant to go."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.names = {"site.test": [PUBLIC], "wiki.test": [PRIVATE], "both.test": [PUBLIC, PRIVATE]}
        self.lookups, self.dialled, self.requests, self.down = [], [], [], set()
        self.closing = threading.Event()
        self.tls = self.proxy = None

    def get_request(self):
        connection, peer = super().get_request()
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection, peer

    def resolve(self, host, *_, **__):
        name = host.decode() if isinstance(host, bytes) else host
        self.lookups.append(name)
        try:
            addresses = self.names.get(name) or [socket.inet_ntoa(socket.inet_aton(name))]
        except OSError:
            raise socket.gaierror(socket.EAI_NONAME, "Name not known") from None
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, 0)) for each in addresses]


@pytest.fixture(autouse=True)
async def network(monkeypatch):
    real_dial, real_connect = anyio.connect_tcp, socket.socket.connect

    async def dial(remote_host, remote_port, **_):
        server.dialled.append((remote_host, remote_port))
        if remote_host in server.down:
            raise ConnectionRefusedError
        is_for_proxy = server.proxy and (remote_host, remote_port) == server.proxy.server_address
        return await real_dial(*(server.proxy if is_for_proxy else server).server_address)

    def connect(self, address):
        ours = [peer.server_address for peer in (server, server.proxy) if peer]
        assert address in ours, "a connection went round the fake network"
        return real_connect(self, address)

    set_proxies(monkeypatch)
    with Network() as server, monkeypatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", server.resolve)
        patch.setattr(anyio, "connect_tcp", dial)
        patch.setattr(socket.socket, "connect", connect)
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def no_worker(monkeypatch):
    """Saves starting a process, where the reading is not what is tested."""

    async def run_here(function, *arguments, **_):
        return function(*arguments)

    monkeypatch.setattr("anyio.to_process.run_sync", run_here)


async def fetch(url, **settings):
    async with gateway(pack, packs={"web": settings}) as opened:
        return await opened.call("web__fetch_page", {"url": url})


async def failure(url, **settings):
    found = error(await fetch(url, **settings))
    assert found["code"] in pack.declarations["fetch_page"].traits["errors"], found
    return found


def redirect_to(url):
    return f"{SITE}/to?{quote(url, safe='')}"


async def test_each_tool_gives_its_result():
    async with gateway(pack) as opened:

        def call(name, path, **arguments):
            return opened.call(f"web__{name}", {"url": SITE + path, **arguments})

        assert text(await call("fetch_page", "/to?/shop/")) == (
            f"Title: Café\nURL: {SITE}/shop/\n\n# Menu\n\nCrème, [prices]({SITE}/shop/menu.pdf)"
        )
        assert text(await call("fetch_page", "/text")) == f"URL: {SITE}/text\n\na < é"
        prices = {"text": "prices", "url": f"{SITE}/shop/menu.pdf"}
        assert value(await call("list_links", "/shop/")) == [
            {"text": "Home", "url": f"{SITE}/"},
            prices,
        ]
        assert value(await call("list_links", "/shop/", containing=".PDF")) == [prices]
        assert text(await call("fetch_json", "/api")) == JSON
        assert value(await call("fetch_json", "/api", query="items[].name")) == ["tea"]
        assert error(await call("fetch_json", "/api", query="$."))["code"] == "INVALID_QUERY"
        for name, path in [
            ("fetch_page", "/image"),
            ("fetch_json", "/shop/"),
            ("list_links", "/api"),
        ]:
            assert error(await call(name, path))["code"] == "UNSUPPORTED_CONTENT"


def content_type(charset):
    return f'<META HTTP-EQUIV="Content-Type" CONTENT="text/html; charset={charset}">'


@pytest.mark.parametrize(
    ("header", "start", "body", "expected"),
    [
        ("text/html", "<meta charset=gb2312>", "朱镕基".encode("gbk") + b"\x80", "朱镕基€"),
        ("text/html; charset=GB2312", "", "朱镕基".encode("gbk"), "朱镕基"),
        ("text/html", "<meta charset=iso-8859-1>", b"\x805", "€5"),
        ("text/html; charset=iso-8859-1", "<meta charset=utf-8>", b"\x805", "€5"),
        ("text/html", content_type("Shift_JIS"), "①髙".encode("cp932"), "①髙"),
        ("text/html", content_type("euc-jp"), b"\xad\xa1\xfc\xe2\xb6\xb6", "①髙橋"),
        ("text/html", content_type("iso-2022-jp"), b"\x1b$B-!\x1b(I1\x1b(B", "①ｱ"),
        ("text/html", content_type("big5"), "€臺".encode("cp950"), "€臺"),
        ("text/html; charset=x-cp1251", "", "чай".encode("cp1251"), "чай"),
        ("text/html; charset=hex", "<meta charset=koi8-r>", "чай".encode("koi8-r"), "чай"),
        ("text/html", "<!-- <meta charset=gbk> --><meta charset=cp1250>", b"\xa3", "Ł"),
        ("text/html", f"<style>{' ' * 5_000}</style><meta charset=cp1250>", b"\xa3", "Ł"),
        ("text/html", "<meta charset=utf-16>", "é".encode(), "é"),
        ("text/html", "<meta charset=utf-8>", "é".encode() + b"\xff!", "é\ufffd!"),
        ("text/html", "", "é\0!".encode(), "é\ufffd!"),
        ("text/html; charset=gbk", "", "<p>é".encode("utf-8-sig"), "é"),
        ("text/plain", "", "€5".encode("utf-16"), "€5"),
        ("text/xml", '<?xml version="1.0" encoding="cp1250"?>\n', b"\xa3", "Ł"),
        ("", "<!DOCTYPE html><meta charset=cp1250><p>", b"\xa3", "Ł"),
    ],
    ids=lambda part: ascii(part)[:30],
)
async def test_text_is_decoded_as_a_browser_would(
    no_worker, monkeypatch, header, start, body, expected
):
    monkeypatch.setitem(ROUTES, "/page", (200, {"Content-Type": header}, start.encode() + body))
    assert text(await fetch(f"{SITE}/page")).endswith(f"\n{expected}")


async def test_an_encoding_that_nothing_names_is_asked_about(monkeypatch):
    body = "<p>чай".encode("cp1251")
    monkeypatch.setitem(ROUTES, "/page", (200, {"Content-Type": "text/html"}, body))
    assert (await failure(f"{SITE}/page"))["details"]["readings"]["cp1251"] == "<p>чай"
    async with gateway(pack) as opened:
        found = await opened.call("web__fetch_page", {"url": f"{SITE}/page", "encoding": "cp1251"})
    assert text(found).endswith("\nчай")


async def test_an_error_page_is_decoded_too(monkeypatch):
    headers = {"Content-Type": "text/html; charset=gb2312"}
    monkeypatch.setitem(ROUTES, "/page", (404, headers, "未找到".encode("gbk")))
    assert (await failure(f"{SITE}/page"))["details"]["body"] == "未找到"


async def test_every_tool_is_a_guarded_write(network):
    assert pack.reaches_host
    async with gateway(pack) as opened:
        for name in (f"web__{name}" for name in pack.declarations):
            assert (await opened.describe([name]))["tools"][0]["risk"] == "write"
            refused = await opened.call(name, {"url": "http://wiki.test/"})
            assert error(refused)["code"] == "ADDRESS_REFUSED"
    assert not network.dialled


@pytest.mark.parametrize(
    "host",
    [
        *("wiki.test", "both.test", "127.0.0.1", "0.0.0.0", "192.168.0.1", "172.16.0.1"),
        *("169.254.1.1", "100.64.0.1", "192.0.0.100", "224.0.0.1", "255.255.255.255"),
        *("2130706433", "0x7f.1", "127.1", "[::1]", "[::]", "[fd00::1]", "[fe80::1]", "[fec0::1]"),
        *("[ff0e::1]", "[::ffff:10.1.2.3]", "[::10.1.2.3]", "[::ffff:0:a01:203]"),
        *("[64:ff9b::a01:203]", "[64:ff9b:1::a01:203]", "[2002:a01:203::]", "[2001::1]"),
    ],
)
async def test_addresses_that_are_not_public_are_refused(network, host):
    async with gateway(pack) as opened:
        for url in (f"http://{host}/text", redirect_to(f"http://{host}/text")):
            refusal = error(await opened.call("web__fetch_page", {"url": url}))
            assert refusal["code"] == "ADDRESS_REFUSED"
    assert network.dialled == [(PUBLIC, 80)]


@pytest.mark.parametrize("address", [PUBLIC, PUBLIC_V6, "64:ff9b::5db8:d822"])
async def test_the_connection_goes_to_the_address_that_was_checked(network, no_worker, address):
    network.names["site.test"] = [address]
    assert text(await fetch(f"{SITE}:8080/text")).endswith("a < é")
    assert (network.lookups, network.dialled) == (["site.test"], [(address, 8080)])
    assert network.requests[0]["Host"] == "site.test:8080"


async def test_a_name_that_turns_private_is_refused_on_the_next_hop(network, monkeypatch):
    def resolve(*arguments, **_):
        found = network.resolve(*arguments)
        network.names["site.test"] = [PRIVATE]
        return found

    with monkeypatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", resolve)
        assert (await failure(redirect_to("/text")))["code"] == "ADDRESS_REFUSED"
    assert network.dialled == [(PUBLIC, 80)]


async def test_the_next_address_is_tried(network, no_worker):
    network.names["site.test"], network.down = [PUBLIC_V6, PUBLIC], {PUBLIC_V6}
    assert text(await fetch(f"{SITE}/text")).endswith("a < é")
    assert network.dialled == [(PUBLIC_V6, 80), (PUBLIC, 80)]


@pytest.fixture
def between(network, no_worker, monkeypatch):
    with proxy(network.server_port) as network.proxy:
        set_proxies(monkeypatch, ALL_PROXY=network.proxy.address)
        yield network.proxy


@pytest.mark.parametrize(
    ("scheme", "host", "settings", "asked"),
    [
        ("socks5", "site.test", {}, f"SOCKS {PUBLIC}:80"),
        ("http", PUBLIC, {}, f"GET http://{PUBLIC}/text"),
        ("http", "site.test", {"trust_proxy": True}, "GET http://site.test/text"),
        ("http", "unknown.test", {"trust_proxy": True}, "GET http://unknown.test/text"),
        ("http", "unknown.test", {"allow_hosts": ["unknown.test"]}, "GET http://unknown.test/text"),
    ],
)
async def test_a_page_comes_through_a_proxy(between, monkeypatch, scheme, host, settings, asked):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://{between.address}")
    assert text(await fetch(f"http://{host}/text", **settings)).endswith("a < é")
    assert between.asked == [asked]


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        ("https://wiki.test/", {}),
        ("https://unknown.test/", {}),
        (SITE, {}),
        ("http://wiki.test/", {"trust_proxy": True}),
        (f"http://{PRIVATE}/", {"trust_proxy": True}),
    ],
)
async def test_a_proxy_is_no_way_round_the_guard(between, network, url, settings):
    assert (await failure(url, **settings))["code"] == "ADDRESS_REFUSED"
    assert network.dialled == []


@pytest.mark.parametrize("url", [f"http://{PUBLIC}/", "https://site.test/"])
async def test_a_failing_proxy_is_named(between, url):
    between.refusal = "502 Bad Gateway"
    assert f"proxy http://{between.address}" in (await failure(url))["message"]


async def test_no_proxy_goes_by_the_name_and_no_cookie_is_kept(between, network, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "site.test")
    assert text(await fetch(redirect_to("/text"))).endswith("a < é")
    assert network.dialled == [(PUBLIC, 80)] * 2
    assert "Cookie" not in network.requests[1]


@pytest.mark.parametrize(
    "settings", [{"allow_hosts": ["Wiki.test"]}, {"allow_networks": ["10.1.0.0/16"]}]
)
async def test_config_allows_what_it_names_and_no_more(network, no_worker, settings):
    assert text(await fetch("http://wiki.test/text", **settings)).endswith("a < é")
    onward = await failure("http://wiki.test/to?http://10.2.0.1/", **settings)
    assert onward["code"] == "ADDRESS_REFUSED"
    assert network.dialled == [(PRIVATE, 80)] * 2


@pytest.mark.parametrize("no_proxy", ["*", ""], ids=["direct", "proxied"])
async def test_the_certificate_must_be_for_the_name(
    network, between, monkeypatch, tmp_path, no_proxy
):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=site.test"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("site.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, tmp_path / "site.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)
    network.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    network.tls.load_cert_chain(file)
    network.names["other.test"] = [PUBLIC]
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    monkeypatch.setattr(download, "_certificates", download._certificates.__wrapped__)

    assert text(await fetch("https://site.test/text")).endswith("a < é")
    assert "mismatch" in (await failure("https://site.test/to?https://other.test/text"))["message"]
    assert between.asked[:1] == ([] if no_proxy else ["CONNECT site.test:443"])


@pytest.mark.parametrize(
    ("url", "settings", "code"),
    [
        (f"{SITE}/bomb", {}, "TOO_LARGE"),
        (f"{SITE}/text", {"max_bytes": 5}, "TOO_LARGE"),
        (f"{SITE}/drip", {"max_bytes": 14}, "TOO_LARGE"),
        (f"{SITE}/drip", {"max_seconds": 0.2}, "TIMEOUT"),
        (f"{SITE}/loop", {}, "FETCH_FAILED"),
        (f"{SITE}/broken", {}, "FETCH_FAILED"),
        ("http://unknown.test/", {}, "FETCH_FAILED"),
        ("site.test", {}, "INVALID_URL"),
        ("http://site.test:99999/", {}, "INVALID_URL"),
        ("http://me:pass@site.test/", {}, "INVALID_URL"),
        (f"{SITE}/a\r\nHeader: b", {}, "INVALID_URL"),
        (redirect_to("file:///nothing"), {}, "INVALID_URL"),
        (redirect_to("http://site.test:x/"), {}, "INVALID_URL"),
    ],
)
async def test_limits_and_bad_urls(url, settings, code):
    assert (await failure(url, **settings))["code"] == code


async def test_an_http_error_keeps_the_servers_words():
    found = await failure(f"{SITE}/missing")
    assert (found["code"], found["retryable"]) == ("HTTP_ERROR", False)
    assert found["details"] == {"status": 404, "body": "Nothing here"}

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from mcp_tools.common.http import ProxyFailedError, http_client, proxy_for, proxy_note
from tests.support import free_port
from tests.support.proxies import proxy, set_proxies


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"hello {self.headers['host']}".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


async def get(url):
    async with http_client() as client:
        return await client.get(url)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("shop.test", "shop.test a.shop.test SHOP.test. shop.test:81", "myshop.test shop.test.x"),
        (".shop.test", "shop.test a.b.shop.test", "myshop.test"),
        ("*.Shop.test.", "a.shop.test", "myshop.test"),
        ("a.test, b.test c.test;d.test,,", "a.test b.test c.test d.test", "e.test"),
        ("shop.test:80,a.test:81", "shop.test a.test:81", "shop.test:81 a.test"),
        ("http://shop.test/", "shop.test", "a.test"),
        ("10.0.0.0/8,192.168.1.5", "10.9.8.7 192.168.1.5", "11.0.0.1 192.168.1.50 a.test"),
        ("fd00::/8,[2001:db8::1]:81,::2", "[fd00::5] [2001:db8::1]:81 [::2]", "[2001:db8::1]"),
        ("1.5,<local>,a/b,[,.", "localhost", "192.168.1.5 a.test"),
        ("a.test,*", "b.test 10.0.0.1", ""),
        ("", "localhost a.localhost 127.0.0.2 [::1] [::ffff:127.0.0.1] 0.0.0.0", "notlocalhost"),
    ],
)
def test_which_hosts_are_direct(monkeypatch, no_proxy, direct, proxied):
    set_proxies(monkeypatch, ALL_PROXY="proxy.test:3128", NO_PROXY=no_proxy)
    hosts = [*direct.split(), *proxied.split()]
    assert [host for host in hosts if proxy_for(httpx2.URL(f"http://{host}"))] == proxied.split()


def test_a_scheme_has_its_own_proxy_before_the_general_one(monkeypatch):
    set_proxies(monkeypatch, https_proxy="secure.test:1", ALL_PROXY="socks://all.test:2")
    assert proxy_for(httpx2.URL("https://a.test")).url == "http://secure.test:1"
    assert proxy_for(httpx2.URL("http://a.test")).url == "socks5://all.test:2"


@pytest.mark.parametrize(
    ("scheme", "asked"),
    [("http", "GET http://a.test/"), ("socks5", "SOCKS a.test:80"), ("socks5h", "SOCKS a.test:80")],
)
async def test_a_name_goes_through_the_proxy_and_loopback_past_it(monkeypatch, port, scheme, asked):
    with proxy(port) as between:
        set_proxies(monkeypatch, ALL_PROXY=f"{scheme}://{between.address}")
        assert (await get("http://a.test/")).text == "hello a.test"
        assert (await get(f"http://127.0.0.1:{port}/")).text == f"hello 127.0.0.1:{port}"
    assert between.asked == [asked]


@pytest.mark.parametrize("address", ["socks4://me:hunter2@p.test", "http://", "p.test:99999"])
async def test_an_unusable_proxy_fails_only_the_requests_that_need_it(monkeypatch, port, address):
    set_proxies(monkeypatch, ALL_PROXY=address)
    assert (await get(f"http://127.0.0.1:{port}/")).is_success
    with pytest.raises(ProxyFailedError, match="the proxy in ALL_PROXY is not") as raised:
        await get("http://a.test/")
    assert "hunter2" not in str(raised.value)


async def test_a_proxy_that_is_down_is_named_without_its_password(monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    set_proxies(monkeypatch, HTTPS_PROXY=f"http://me:hunter2@{address}")
    with pytest.raises(ProxyFailedError, match=f"the proxy http://{address} does not answer"):
        await get("https://a.test/")


async def test_a_refused_tunnel_is_the_failure_of_the_proxy(monkeypatch):
    with proxy(refusal="502 Bad Gateway") as between:
        set_proxies(monkeypatch, HTTPS_PROXY=between.address)
        with pytest.raises(ProxyFailedError, match=f"{between.address} refused the request: 502"):
            await get("https://a.test/")


async def test_a_failed_handshake_with_the_server_is_not(monkeypatch, port):
    with proxy(port) as between:
        set_proxies(monkeypatch, HTTPS_PROXY=between.address)
        with pytest.raises(httpx2.ConnectError, match="through the proxy") as raised:
            await get("https://a.test/")
    assert not isinstance(raised.value, ProxyFailedError)


async def test_a_proxy_gets_its_login(monkeypatch, port):
    with proxy(port, login="me:p@ss") as between:
        set_proxies(monkeypatch, HTTP_PROXY=f"http://me:p%40ss@{between.address}")
        assert (await get("http://a.test/")).text == "hello a.test"
        set_proxies(monkeypatch, HTTP_PROXY=between.address)
        with pytest.raises(ProxyFailedError, match="407"):
            await get("http://a.test/")


async def test_a_relayed_error_status_names_the_proxy(monkeypatch, port):
    with proxy(refusal="502 Bad Gateway") as between:
        set_proxies(monkeypatch, HTTP_PROXY=between.address)
        assert f"the proxy http://{between.address}" in proxy_note(await get("http://a.test/"))
        assert proxy_note(await get(f"http://127.0.0.1:{port}/")) == ""

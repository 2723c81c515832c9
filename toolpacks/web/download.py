"""One GET that reaches only public addresses, or those that the settings allow.

It uses a bare transport, which knows no cookies or stored logins.
"""

import socket
from contextlib import aclosing, suppress
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from ssl import SSLContext

import anyio
import httpx2

from mcp_tools import ProxyTransport, ToolError, proxy_for
from toolpacks.web.readers import Download, as_text, declared_codec
from toolpacks.web.settings import Settings

_Address = IPv4Address | IPv6Address

_CARRYING_IPV4 = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))  # Mapped, and NAT64.
_GLOBAL_UNICAST = ip_network("2000::/3")
# Some or all versions of Python call these global.
_NOT_PUBLIC = (
    ip_network("168.63.129.16/32"),  # Azure's platform services
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("224.0.0.0/4"),  # multicast
    ip_network("2001::/23"),  # protocol assignments, Teredo among them
    ip_network("2002::/16"),  # 6to4
    ip_network("3fff::/20"),  # documentation
)

_MAX_REDIRECTS = 10
_CONNECT_SECONDS = 4  # For an address that has another to fall back on.
_EXCERPT_BYTES = 500


async def download(address: str, accept: str, settings: Settings) -> Download:
    try:
        with anyio.fail_after(settings.max_seconds):
            return await _follow(httpx2.URL(address.strip()), accept, settings)
    except TimeoutError:
        raise ToolError(
            "TIMEOUT",
            f"The download was stopped after {settings.max_seconds:g} seconds.",
            next="Try later, or try another source.",
            retryable=True,
        ) from None
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise _invalid_url(f"The URL cannot be read: {error}.") from None
    except (httpx2.RequestError, OSError) as error:
        raise ToolError(
            "FETCH_FAILED",
            f"The download failed: {str(error) or type(error).__name__}.",
            next="Check the URL's spelling, or try later.",
        ) from None


async def _follow(url: httpx2.URL, accept: str, settings: Settings) -> Download:
    for _ in range(_MAX_REDIRECTS + 1):
        _check(url)
        proxy = proxy_for(url)
        hosts = await allowed_hosts(url, proxy, settings)
        # A transport for each hop: a connection verified for one name must not serve another.
        async with (
            _transport(proxy) as transport,
            aclosing(await _get(transport, url, hosts, accept)) as response,
        ):
            if not response.has_redirect_location:
                return await _read(url, proxy, response, settings.max_bytes)
            try:
                url = url.join(response.headers["location"])
            except ValueError as error:
                raise _invalid_url(f"The redirect cannot be read: {error}.") from None
    raise ToolError(
        "FETCH_FAILED",
        f"The URL redirects more than {_MAX_REDIRECTS} times.",
        next="It may need cookies or a login. Try another source.",
    )


def _check(url: httpx2.URL) -> None:
    if url.scheme not in ("http", "https") or not url.host:
        raise _invalid_url("Only http:// and https:// URLs can be fetched.")
    if url.userinfo:
        raise _invalid_url("A URL with a user name or password is not fetched.")
    if url.port is not None and not 0 < url.port < 2**16:
        raise _invalid_url(f"There is no port {url.port}.")


def _transport(proxy: httpx2.Proxy | None) -> ProxyTransport:
    """The proxy is the one for the URL's name, though the request may go to an address."""
    return ProxyTransport(lambda _: proxy, verify=_certificates())


async def _get(
    transport: ProxyTransport, url: httpx2.URL, hosts: list[str], accept: str
) -> httpx2.Response:
    async def send(host: str, connect_seconds: float | None) -> httpx2.Response:
        # The name stays in the header and in TLS, so nothing resolves it a second time.
        request = httpx2.Request(
            "GET",
            url.copy_with(host=host),
            headers={
                "Host": url.netloc.decode(),
                "Accept": accept,
                "Accept-Encoding": "gzip",
                "User-Agent": "mcp-tools",
            },
            extensions={
                "sni_hostname": url.raw_host.decode(),
                "timeout": {"connect": connect_seconds},
            },
        )
        return await transport.handle_async_request(request)

    for host in hosts[:-1]:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await send(host, _CONNECT_SECONDS)
    return await send(hosts[-1], None)


async def _read(
    url: httpx2.URL, proxy: httpx2.Proxy | None, response: httpx2.Response, max_bytes: int
) -> Download:
    limit = max_bytes if response.is_success else _EXCERPT_BYTES
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:  # Decompressed, in pieces of at most 1 MiB.
            body += chunk
            if len(body) > limit:
                break
    if not response.is_success:
        status = response.status_code
        is_transient = status in (408, 429, 502, 503, 504)
        excerpt = bytes(body[:limit])
        codec = declared_codec(excerpt, response.charset_encoding, is_html=True) or "utf-8"
        # Only without TLS can a proxy answer in the site's place.
        relay = proxy if url.scheme == "http" else None
        who = f"The proxy {relay.url}, or {url.host} behind it," if relay else url.host
        raise ToolError(
            "HTTP_ERROR",
            f"{who} answered {status} {httpx2.codes.get_reason_phrase(status)}.",
            next="Try later." if is_transient else "Check the URL, or try another source.",
            retryable=is_transient,
            details={"status": status, "body": as_text(excerpt, codec)},
        )
    if len(body) > limit:
        raise ToolError(
            "TOO_LARGE",
            f"The response is larger than {limit:,} bytes.",
            next="Fetch something smaller. Whoever runs this gateway can raise max_bytes "
            "under [packs.web].",
        )
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    return Download(str(url), media_type, response.charset_encoding, bytes(body))


@cache
def _certificates() -> SSLContext:
    return httpx2.create_ssl_context()


def _invalid_url(message: str) -> ToolError:
    return ToolError("INVALID_URL", message, next="Give a URL such as https://example.com/page.")


async def allowed_hosts(
    url: httpx2.URL, proxy: httpx2.Proxy | None, settings: Settings
) -> list[str]:
    """What a request for this URL may be sent to, in the order to try.

    These are checked addresses, since a second look-up of the name could give a private one. A
    proxy mostly wants the name, and gets it where that is safe or the settings allow it.
    """
    host = url.raw_host.decode()
    if proxy is None:
        return await _checked_addresses(host, settings)
    if host.removesuffix(".") in settings.allow_hosts:
        return [host]
    try:
        addresses = await _checked_addresses(host, settings)
    except socket.gaierror:
        if settings.trust_proxy:
            return [host]
        raise _unchecked(f"{host} is not known to this machine's DNS", "Check the URL") from None
    # Over TLS, a private server that the name was turned to has no certificate for it.
    if url.scheme == "https" or settings.trust_proxy:
        return [host]
    # An HTTP proxy that is given an address overwrites the Host header, and so gets another site.
    if proxy.url.scheme.startswith("socks") or addresses == [host]:
        return addresses
    raise _unchecked(f"{host} would be looked up again by the proxy", "Use https://")


def _unchecked(cause: str, advice: str) -> ToolError:
    return ToolError(
        "ADDRESS_REFUSED",
        f"{cause}, so it may lead to a private address, and was not contacted.",
        next=f"{advice}, or tell the user. If the proxy keeps private addresses out, whoever runs "
        "this gateway can set trust_proxy = true under [packs.web].",
    )


async def _checked_addresses(host: str, settings: Settings) -> list[str]:
    try:
        addresses = [ip_address(host)]
    except ValueError:
        # Forms such as 2130706433 and 0x7f.1 go this way too, and are judged by what they give.
        found = await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))
    is_allowed = host.removesuffix(".") in settings.allow_hosts
    for address in map(_destination, () if is_allowed else addresses):
        if not (_is_public(address) or any(address in net for net in settings.allow_networks)):
            raise ToolError(
                "ADDRESS_REFUSED",
                f"{host} is not a public address, so it was not contacted.",
                next="Tell the user. Whoever runs this gateway can allow it, with allow_hosts or "
                "allow_networks under [packs.web].",
            )
    return [str(address) for address in addresses]


def _destination(address: _Address) -> _Address:
    if any(address in network for network in _CARRYING_IPV4):
        return IPv4Address(address.packed[-4:])
    return address


def _is_public(address: _Address) -> bool:
    return (
        address.is_global
        and (address.version == 4 or address in _GLOBAL_UNICAST)
        and not any(address in network for network in _NOT_PUBLIC)
    )

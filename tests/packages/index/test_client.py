"""Listing and installing, against a local index, under the settings of uv and pip."""

import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import closing

import httpx2
import pytest
import trustme
from uv import find_uv_bin

from tests.support.server import serve_index
from tests.support.wheels import write_slugs, write_wheel
from wheelbisect.packages.index import network
from wheelbisect.packages.index.cache import IndexCache
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.sources import read_sources
from wheelbisect.system.host import this_platform


@pytest.fixture(autouse=True)
def wheels(tool, monkeypatch):
    write_slugs(tool.wheelhouse, ["pass", "pass"])
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "ALL_PROXY", "all_proxy"):
        monkeypatch.delenv(name, raising=False)


def listed(url, package="slug", cache=None):
    sources = read_sources({"index-url": [url]}, "uv")
    with closing(Index(sources, this_platform(), cache=cache)) as index:
        return {str(wheel.version): wheel.yanked for wheel in index.wheels(package)}


def installs(tool, url, *options):
    tool.index = url
    outcome = tool.measure("grid", "--pass-fail", "--pkg", "slug=1.0", *options)
    assert outcome.status == 0, outcome.stderr
    return outcome.statuses == {"1.0": "ok"}


@pytest.fixture
def secure(tool):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tool.folder / "ca.pem")
    with serve_index(tool.wheelhouse, tls=context) as url:
        yield url


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE"])
def test_listing_and_installing_trust_the_same(tool, secure, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tool.folder / "ca.pem"))
    assert installs(tool, secure)


def test_insecure_host_may_be_a_url(tool, secure, monkeypatch):
    monkeypatch.setenv("UV_INSECURE_HOST", secure.removesuffix("/simple"))
    assert installs(tool, secure)


def test_token_alone_in_the_url(tool):
    with serve_index(tool.wheelhouse, credentials="sesame-123:") as url:
        assert installs(tool, url.replace(":@", "@"))
    assert b"sesame-123" not in tool.kept_bytes()


def test_login_that_uv_has_stored(tool, monkeypatch):
    monkeypatch.setenv("UV_CREDENTIALS_DIR", str(tool.folder / "logins"))
    with serve_index(tool.wheelhouse, credentials="me:sesame-123") as url:
        bare = url.replace("me:sesame-123@", "")
        login = [find_uv_bin(), "auth", "login", bare, "--username=me", "--password=sesame-123"]
        subprocess.run(login, check=True, capture_output=True)
        assert installs(tool, bare)


class Socks(socketserver.BaseRequestHandler):
    """It joins its client to the test's own index, whatever that asks for."""

    def handle(self):
        self.request.recv(257)
        self.request.sendall(b"\5\0")
        self.server.asked.append(self.request.recv(262))
        self.request.sendall(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(self.server.index) as index:
            index.sendall(self.request.recv(65536))
            while chunk := index.recv(65536):
                self.request.sendall(chunk)


def test_socks_proxy(tool, monkeypatch):
    with (
        serve_index(tool.wheelhouse) as url,
        socketserver.TCPServer(("127.0.0.1", 0), Socks) as proxy,
    ):
        proxy.index, proxy.asked = ("127.0.0.1", int(url.split(":")[2].split("/")[0])), []
        threading.Thread(target=proxy.handle_request).start()
        monkeypatch.setenv("PIP_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        assert list(listed(url)) == ["1.0", "1.1"]
    assert len(proxy.asked) == 1


def test_proxy_without_a_scheme_is_http_and_an_unknown_one_is_named(tool, monkeypatch):
    monkeypatch.setenv("PIP_PROXY", "proxy.invalid:3128")
    assert read_sources({}, "uv").proxy == "http://proxy.invalid:3128"
    outcome = tool.measure("plan", "--pkg", "slug=1", PIP_PROXY="gopher://proxy.invalid:1")
    assert (outcome.status, "cannot use a proxy" in outcome.stderr) == (4, True)


@pytest.mark.parametrize(
    ("header", "pauses"), [("16", [16] * 3), ("soon", [0.5, 2, 6]), ("9999", [])]
)
def test_retry_after_is_honoured(monkeypatch, header, pauses):
    def refused():
        request = httpx2.Request("GET", "http://index.test")
        response = httpx2.Response(429, headers={"Retry-After": header}, request=request)
        raise network.fault_of(
            "listing", httpx2.HTTPStatusError("", request=request, response=response)
        )

    slept = []
    monkeypatch.setattr(network, "PAUSES", (0.5, 2, 6))
    monkeypatch.setattr(network.time, "sleep", slept.append)
    with pytest.raises(network.NetworkError, match="HTTP 429"):
        network.persist(refused)
    assert slept == pauses


def test_yanked_true_is_yanked_and_can_be_recalled(tool):
    (cache := IndexCache(tool.cache)).trusted_seconds = 60
    with serve_index(tool.wheelhouse, yanked=["1.1"], as_json=True) as url:
        assert listed(url, cache=cache) == {"1.0": False, "1.1": True}
    assert listed(url, cache=cache) == {"1.0": False, "1.1": True}


def test_403_for_a_package_that_the_one_index_lacks(tool):
    def lacks(path, agent):
        return 403 * ("absent" in path)

    with serve_index(tool.wheelhouse, faults=lacks) as tool.index:
        outcome = tool.measure("plan", "--pkg", "absent=1")
    assert (outcome.status, "no index has a wheel of absent" in outcome.stderr) == (2, True)


def test_403_of_another_index_does_not_stop_the_resolver(tool):
    with (
        serve_index(tool.wheelhouse, faults=lambda path, agent: 403) as other,
        serve_index(tool.wheelhouse) as url,
    ):
        assert installs(tool, url, "--extra-index-url", other)


def test_plan_knows_the_sizes_when_the_index_is_gone(tool):
    options = "plan", "--pkg", "slug=1.0,1.1", "--format", "table"
    with serve_index(tool.wheelhouse) as tool.index:
        online = tool.measure(*options).stdout
    assert " KiB to download" in online
    assert tool.measure(*options).stdout == online


def test_script_takes_each_package_from_the_source_that_it_names(tool):
    own = tool.folder / "own"
    write_wheel(own, "snail", "1.0+own")
    write_wheel(own, "slug", "1.5")
    write_wheel(tool.wheelhouse, "snail", "2.0")
    file = write_wheel(tool.folder / "dist", "leaf", "0.3")
    with serve_index(own) as theirs, serve_index(tool.wheelhouse) as tool.index:
        header = [
            'dependencies = ["snail", "leaf"]',
            *("[[tool.uv.index]]", 'name = "own"', f'url = "{theirs}"', "explicit = true"),
            *("[tool.uv.sources]", 'snail = [{ index = "own", marker = "os_name == \'posix\'" }]'),
            f'leaf = {{ path = "dist/{file.name}" }}',
        ]
        lines = "".join(f"# {line}\n" for line in ["/// script", *header, "///"])
        tool.workload.write_text(lines + tool.workload.read_text())
        planned = tool.measure("plan", "--pkg", "slug=1").json
    assert planned["fixed"] == {"leaf": "0.3", "snail": "1.0+own"}
    assert planned["axes"] == {"slug": ["1.0", "1.1"]}

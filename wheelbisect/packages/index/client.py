"""The HTTP client for indexes. It trusts and logs in as the installers do."""

import json
import ssl
import subprocess
from collections.abc import Generator, Sequence
from contextlib import suppress

import httpx2
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers.sync import PyPIClient
from uv import find_uv_bin

from wheelbisect.errors import CannotRunError
from wheelbisect.packages.index.sources import Sources
from wheelbisect.redact import remember_if_secret


class _Auth(MultiDomainBasicAuth):
    def __init__(self, locations: Sequence[str]) -> None:
        super().__init__(False, locations)
        self._stored: dict[bytes, str] = {}  # by server

    def auth_flow(
        self, request: httpx2.Request
    ) -> Generator[httpx2.Request, httpx2.Response, None]:
        if header := self._stored.get(request.url.netloc):
            request.headers["Authorization"] = header
        flow = super().auth_flow(request)
        request = next(flow)
        response = yield request
        with suppress(StopIteration):
            response = yield flow.send(response)
        if response.status_code != 401:
            return
        _, user, password = self._get_url_and_credentials(str(request.url))
        if user and not password:  # a token alone
            yield from httpx2.BasicAuth(user, "").auth_flow(request)
        elif header := _ask_uv(str(request.url)):
            request.headers["Authorization"] = self._stored[request.url.netloc] = header
            yield request


def _ask_uv(url: str) -> str:
    """The header for what `uv auth login` has stored."""
    command = [find_uv_bin(), "auth", "helper", "--protocol=bazel", "get", "--no-config"]
    done = subprocess.run(command, input=json.dumps({"uri": url}), capture_output=True, text=True)
    with suppress(ValueError, LookupError):
        header: str = json.loads(done.stdout)["headers"]["Authorization"][0]
        remember_if_secret("token", header.rpartition(" ")[2])
        return header
    return ""


def open_client(sources: Sources) -> PyPIClient:
    try:
        context = ssl.create_default_context()
        if sources.certificates:
            for file in sources.trusted_files():
                context.load_verify_locations(file)
        if sources.client_cert:
            context.load_cert_chain(sources.client_cert)
    except OSError as error:
        raise CannotRunError(
            f"cannot load a certificate: {error}",
            "Check pip's cert and client-cert settings, and REQUESTS_CA_BUNDLE.",
        ) from None
    try:
        return PyPIClient(
            trusted_hosts=sources.trusted_hosts,
            verify=context,
            proxy=sources.proxy,
            timeout=60,
            follow_redirects=True,
            auth=_Auth(sources.locations),
        )
    except (ValueError, httpx2.InvalidURL) as error:
        raise CannotRunError(
            f"cannot use a proxy or a trusted host: {error}",
            "A proxy is http, https, socks5 or socks5h. Check pip's settings and *_PROXY.",
        ) from None

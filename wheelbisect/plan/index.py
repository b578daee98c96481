"""Lists a package's wheels on the user's indexes and find-links locations."""

import os
import ssl
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import cast

import httpx2
from packaging.version import Version
from unearth import Link
from unearth.auth import MultiDomainBasicAuth
from unearth.collector import (
    LinkCollectError,
    collect_links_from_location,
    fetch_page,
    parse_html_page,
    parse_json_response,
)
from unearth.fetchers import Fetcher
from unearth.fetchers.sync import PyPIClient

from wheelbisect.errors import CannotRunError
from wheelbisect.plan.listing import read_listing
from wheelbisect.plan.platforms import Platform
from wheelbisect.plan.sources import Sources
from wheelbisect.plan.wheels import Wheel

_NETWORK_TIP = "Check the network and the index settings, or use --no-index --find-links DIR."


class Index:
    def __init__(self, sources: Sources, platform: Platform, local: Sequence[Wheel] = ()) -> None:
        self.sources, self.platform = sources, platform
        self.in_base = {wheel.package: wheel for wheel in local if wheel.is_in_base}
        self.copies = [wheel for wheel in local if wheel.place]
        self._local = {(wheel.package, wheel.version): wheel for wheel in local}
        folders = (Link(url).file_path for url in sources.find_links if Link(url).is_file)
        self.fetched = {p: each for f in folders for p, each in read_listing(f).items()}
        self.client = _client(sources)
        self._wheels: dict[str, list[Wheel]] = {}
        self._flat: list[Wheel] | None = None

    def close(self) -> None:
        self.client.close()

    def wheels(self, package: str) -> list[Wheel]:
        """The package's wheels for this platform, for any Python."""
        self.prefetch([package])
        return [*(w for w in self._local.values() if w.package == package), *self._wheels[package]]

    def local(self, package: str, version: Version) -> Wheel | None:
        return self._local.get((package, version))

    def knows_every_release(self, package: str) -> bool:
        return bool(self.sources.indexes) or package in self.fetched

    def prefetch(self, packages: Iterable[str]) -> None:
        if self._flat is None:
            links = (link for url in self.sources.find_links for link in self._list(url))
            self._flat = self._parse(links)
        if missing := [package for package in packages if package not in self._wheels]:
            with ThreadPoolExecutor(8) as pool:
                self._wheels.update(zip(missing, pool.map(self._fetch, missing), strict=True))

    def releases(self, package: str, python: Version) -> dict[Version, Wheel]:
        """The best wheel of each release that this Python can install, oldest first."""
        ranks = ((wheel, wheel.rank(python, self.platform)) for wheel in self.wheels(package))
        ranked = [(wheel, -1 if wheel.is_local else r) for wheel, r in ranks if r is not None]
        best: dict[Version, Wheel] = {}
        for wheel, _ in sorted(ranked, key=lambda it: (it[0].version, it[0].yanked, it[1])):
            best.setdefault(wheel.version, wheel)
        return best

    def _fetch(self, package: str) -> list[Wheel]:
        listed: list[Wheel] = []
        for index in self.sources.indexes:
            links = self._list(f"{index.rstrip('/')}/{package}/", is_index=True)
            listed += self._parse(links)
            if links and self.sources.first_index_only:
                break
        # A local copy of a yanked wheel is still yanked.
        yanked = {wheel.filename for wheel in listed if wheel.yanked}
        yanked.update(self.fetched[package].yanked if package in self.fetched else ())
        flat = [replace(w, yanked=w.filename in yanked) for w in self._flat or []]
        return [wheel for wheel in [*flat, *listed] if wheel.package == package]

    def _list(self, url: str, is_index: bool = False) -> list[Link]:
        location, fetcher = Link(url), cast(Fetcher, self.client)
        if location.is_file:
            if not (location.file_path / ("index.html" if is_index else "")).exists():
                return []
            return list(collect_links_from_location(fetcher, location, expand=not is_index))
        try:
            page = fetch_page(fetcher, location)
        except (LinkCollectError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            # Some indexes, PyTorch's among them, answer 403 for a package that they lack.
            several = len(self.sources.indexes) > 1
            if is_index and ("(404)" in str(error) or (several and "(403)" in str(error))):
                return []
            raise CannotRunError(f"cannot list {url}: {error}", _NETWORK_TIP) from None
        parse = parse_json_response if "json" in page.content_type else parse_html_page
        return list(parse(page))

    def _parse(self, links: Iterable[Link]) -> list[Wheel]:
        return [w for link in links if (w := Wheel.from_link(link)) and w.fits(self.platform)]


def _client(sources: Sources) -> PyPIClient:
    try:
        context = ssl.create_default_context(cafile=os.environ.get("REQUESTS_CA_BUNDLE"))
        if sources.cert:
            context.load_verify_locations(sources.cert)
        if sources.client_cert:
            context.load_cert_chain(sources.client_cert)
    except OSError as error:
        raise CannotRunError(
            f"cannot load a certificate: {error}", "Check pip's cert and client-cert settings."
        ) from None
    return PyPIClient(
        trusted_hosts=sources.trusted_hosts,
        verify=context,
        proxy=sources.proxy,
        timeout=60,
        follow_redirects=True,
        auth=MultiDomainBasicAuth(False, [*sources.indexes, *sources.find_links]),
    )

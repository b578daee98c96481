"""Lists a package's wheels on the user's indexes and find-links locations."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import httpx2
import msgspec
from msgspec import Struct
from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version
from unearth import Link
from unearth.collector import (
    IndexHTMLParser,
    LinkCollectError,
    collect_links_from_location,
    fetch_page,
    parse_html_page,
    parse_json_response,
)
from unearth.fetchers import Fetcher

from wheelbisect.errors import BadInputError
from wheelbisect.packages.index import network
from wheelbisect.packages.index.archives import (
    Metadata,
    Sizes,
    UnreadableWheelError,
    read_metadata,
    read_sizes,
)
from wheelbisect.packages.index.cache import IndexCache
from wheelbisect.packages.index.client import open_client
from wheelbisect.packages.index.sources import Location, Sources
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.system.disk import write_whole
from wheelbisect.system.host import Platform

# With no handler, Python would print its warnings in a caller's output.
logging.getLogger("unearth").addHandler(logging.NullHandler())

_WHEELHOUSE_LISTING = "wheelbisect-releases.json"


class Listed(msgspec.Struct):
    """What an index said about an axis when a wheelhouse was filled.

    A wheelhouse holds only the releases that were asked for. Without this, a finding there would
    name one release where unmeasured ones lie between.
    """

    published: list[str]
    yanked: list[str]  # file names

    def __post_init__(self) -> None:
        for version in self.published:
            Version(version)


def read_listing(folder: Path) -> dict[str, Listed]:
    path = folder / _WHEELHOUSE_LISTING
    if not path.is_file():
        return {}
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Listed])
    except msgspec.DecodeError as error:
        raise BadInputError(f"cannot read {path}: {error}", "Delete it, and fetch again.") from None


def extend_listing(folder: Path, packages: Mapping[str, Listed]) -> None:
    known = {**read_listing(folder), **packages}
    write_whole(folder / _WHEELHOUSE_LISTING, msgspec.json.encode(known))


class _StrictFetcher:
    """A fetcher that raises a status with its number, before unearth turns it into words."""

    def __init__(self, client: httpx2.Client) -> None:
        self._client = client

    def get(self, url: str, headers: Mapping[str, str]) -> httpx2.Response:
        return self._client.get(url, headers=headers).raise_for_status()

    def head(self, url: str) -> httpx2.Response:
        return self._client.head(url).raise_for_status()


class _File(Struct, array_like=True):
    url: str
    yank_reason: str | None
    requires_python: str | None
    has_metadata: bool
    hashes: dict[str, str] | None
    upload_time: datetime | None

    @classmethod
    def of(cls, link: Link) -> "_File":
        why = "" if link.yank_reason is True else link.yank_reason  # type: ignore[comparison-overlap]
        about = why, link.requires_python, bool(link.dist_info_metadata), link.hashes
        return cls(link.url, *about, link.upload_time)

    def link(self) -> Link:
        known = self.yank_reason, self.requires_python, self.has_metadata, self.hashes
        return Link(self.url, None, *known, self.upload_time)


class _Listing(Struct):
    files: list[_File]


class Index:
    """The wheels that a run's sources offer. Each page is read once."""

    def __init__(
        self,
        sources: Sources,
        platform: Platform,
        local: Sequence[Wheel] = (),
        cache: IndexCache | None = None,
        client: httpx2.Client | None = None,
    ) -> None:
        self.sources, self.platform, self.cache = sources, platform, cache or IndexCache()
        self.in_base = {wheel.package: wheel for wheel in local if wheel.is_in_base}
        self.copies = [wheel for wheel in local if wheel.place]
        self._local = {(wheel.package, wheel.version): wheel for wheel in local}
        self.fetched: dict[str, Listed] = {}
        for link in map(Link, sources.find_links):
            if link.is_file:
                self.fetched.update(read_listing(link.file_path))
        self.client = client or open_client(sources)
        self.shared = sources  # those that belong to no one state
        self._pinned = dict(sources.pinned)
        self._pages: dict[str, list[Link]] = {}
        self._wheels: dict[str, list[Wheel]] = {}
        self._releases: dict[tuple[str, Version], dict[Version, Wheel]] = {}
        self._metadata: dict[Wheel, Metadata | None] = {}

    def close(self) -> None:
        self.client.close()

    def view(self, sources: Sources) -> "Index":
        """An index of other sources, which shares this one's logins and the pages read so far."""
        other = Index(sources, self.platform, (), self.cache, self.client)
        other._pages, other._metadata = self._pages, self._metadata
        return other

    def home(self, package: str) -> Location | None:
        """The one location that the package may come from, if it has one."""
        if package in self._pinned:
            return self._pinned[package]
        return next((each for each in self.sources.preferred if self._has(package, each)), None)

    def listed(self, package: str, location: Location) -> list[Wheel]:
        wheels = self._parse(self._links(package, location))
        return [replace(wheel, origin=location) for wheel in wheels if wheel.package == package]

    def source_archive(self, package: str, version: Version | None, home: Location) -> Link | None:
        url = _address(package, home)
        if Link(url).is_file:
            links = self._links(package, home)
        else:  # a remembered listing holds only wheels
            links = network.persist(partial(self._download_links, url, not home.is_flat))
        return next((link for link in links if _sdist_of(link) == (package, version)), None)

    def wheels(self, package: str) -> list[Wheel]:
        """The package's wheels for this platform, for any Python."""
        self.prefetch([package])
        return [*(w for w in self._local.values() if w.package == package), *self._wheels[package]]

    def published(self, package: str) -> set[Version]:
        """Every release with a wheel for this platform, also where a wheelhouse lacks it."""
        found = {Version(w.version.public) for w in self.wheels(package) if not w.place}
        if package in self.fetched:
            found.update(map(Version, self.fetched[package].published))
        return found

    def local(self, package: str, version: Version) -> Wheel | None:
        return self._local.get((package, version))

    def knows_every_release(self, package: str) -> bool:
        return bool(self.sources.indexes) or package in self.fetched

    def prefetch(self, packages: Iterable[str]) -> None:
        if missing := [package for package in packages if package not in self._wheels]:
            self.flat  # noqa: B018 - once, and not in each thread
            with ThreadPoolExecutor(8) as pool:
                self._wheels.update(zip(missing, pool.map(self._fetch, missing), strict=True))

    @cached_property
    def flat(self) -> list[Wheel]:
        """All that the find-links locations hold."""
        wheels = []
        for location in self.sources.general:
            if location.is_flat:
                listed = self._parse(self._list(location.url))
                wheels += [replace(wheel, origin=location) for wheel in listed]
        return wheels

    def remembered(self, package: str) -> set[Version]:
        """The releases that are known with no network."""
        links = []
        for url in self._addresses(package):
            if listing := self.cache.recall(self._key(url), _Listing):
                links += [file.link() for file in listing.files]
        for url in self.sources.find_links:
            if Link(url).is_file:
                links += self._list(url)
        return {wheel.version for wheel in self._parse(links) if wheel.package == package}

    def refresh(self, package: str) -> None:
        """Lists a package again, where a remembered listing turns out to be behind."""
        trusted, self.cache.trusted_seconds = self.cache.trusted_seconds, 0
        if trusted:
            for url in self._addresses(package):
                if url not in self.sources.find_links:
                    self._pages.pop(url, None)
            self._wheels[package], self._releases = self._fetch(package), {}
        self.cache.trusted_seconds = trusted

    def metadata(self, wheel: Wheel) -> Metadata:
        if wheel not in self._metadata:
            self._metadata[wheel] = None
            read = partial(read_metadata, self.client, wheel)
            with suppress(UnreadableWheelError):
                if Link(wheel.url).is_file:
                    self._metadata[wheel] = read()
                else:
                    self._metadata[wheel] = self.cache.get(
                        wheel.identity, Metadata, read, is_final=True
                    )
        if found := self._metadata[wheel]:
            return found
        raise UnreadableWheelError(wheel.filename)

    def releases(self, package: str, python: Version) -> dict[Version, Wheel]:
        """The best wheel of each release that this Python can install, oldest first."""
        if (package, python) not in self._releases:
            self._releases[package, python] = self._best_wheels(package, python)
        return self._releases[package, python]

    def ordinary_releases(self, package: str, python: Version) -> dict[Version, Wheel]:
        found = self.releases(package, python).items()
        return {v: wheel for v, wheel in found if not (wheel.yanked or v.is_prerelease)}

    def release_day(self, wheel: Wheel) -> date | None:
        """The day of the release's first wheel. Those for a new Python may have come much later."""
        if wheel.is_local:
            return None
        # No index is asked about a package that is only named by URL: its own would be another.
        listed = self.wheels(wheel.package) if wheel.origin else self._wheels.get(wheel.package, [])
        days = (each.uploaded for each in listed if each.version == wheel.version)
        return min(filter(None, days), default=None)

    def as_of(self, wheel: Wheel, python: Version, day: date) -> Wheel:
        """The newest release up to this one that was out that day, or else the oldest there is."""
        releases = self.ordinary_releases(wheel.package, python)
        earlier = [each for version, each in releases.items() if version <= wheel.version]
        if (self.release_day(wheel) or day) <= day or not earlier:
            return wheel
        for each in reversed(earlier):
            released = self.release_day(each)
            if released and released <= day:
                return each
        return earlier[0]

    def _best_wheels(self, package: str, python: Version) -> dict[Version, Wheel]:
        ranks = {}
        for wheel in self.wheels(package):
            rank = wheel.rank(python, self.platform)
            if rank is not None:
                ranks[wheel] = -1 if wheel.is_local else rank
        best: dict[Version, Wheel] = {}
        for wheel in sorted(ranks, key=lambda each: (each.version, each.yanked, ranks[each])):
            best.setdefault(wheel.version, wheel)
        return best

    def _fetch(self, package: str) -> list[Wheel]:
        if home := self.home(package):
            return self.listed(package, home)
        listed: list[Wheel] = []
        for index in map(Location, self.sources.indexes):
            listed += self.listed(package, index)
            if self.sources.first_index_only and self._has(package, index):
                break
        # A local copy of a yanked wheel is still yanked.
        yanked = {wheel.filename for wheel in listed if wheel.yanked}
        if package in self.fetched:
            yanked.update(self.fetched[package].yanked)
        own = (wheel for wheel in self.flat if wheel.package == package)
        days = {wheel.filename: wheel.uploaded for wheel in listed}
        flat = [replace(w, yanked=w.filename in yanked, uploaded=days.get(w.filename)) for w in own]
        return [*flat, *listed]

    def _addresses(self, package: str) -> list[str]:
        home = self._pinned.get(package)
        locations = [home] if home else [*self.sources.preferred, *self.sources.general]
        return [_address(package, each) for each in locations]

    def _has(self, package: str, location: Location) -> bool:
        if location.is_flat:
            return bool(self.listed(package, location))
        return bool(self._links(package, location))

    def _links(self, package: str, location: Location) -> list[Link]:
        return self._list(_address(package, location), is_index=not location.is_flat)

    def _list(self, url: str, is_index: bool = False) -> list[Link]:
        links = self._pages.get(url)
        if links is None:
            links = self._pages[url] = self._read_page(url, is_index)
        return links

    def _read_page(self, url: str, is_index: bool) -> list[Link]:
        location, fetcher = Link(url), cast(Fetcher, self.client)
        if location.is_file:
            if not (location.file_path / ("index.html" if is_index else "")).exists():
                return []
            links = list(collect_links_from_location(fetcher, location, expand=not is_index))
            page = location.file_path / "index.html"
            return _with_dates(links, page.read_bytes()) if is_index else links
        ask = partial(network.persist, partial(self._download_listing, url, is_index))
        return [each.link() for each in self.cache.get(self._key(url), _Listing, ask).files]

    def _key(self, url: str) -> object:
        return url, self.platform.tags

    def _download_listing(self, url: str, is_index: bool) -> _Listing:
        links = self._download_links(url, is_index)
        # One is kept even if none fits, since that makes this the package's first index.
        fitting = [each for each in links if self._parse([each])] or links[:1]
        return _Listing([*map(_File.of, fitting)])

    def _download_links(self, url: str, is_index: bool) -> list[Link]:
        try:
            page = fetch_page(cast(Fetcher, _StrictFetcher(self.client)), Link(url))
        except (LinkCollectError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            fault = network.fault_of(f"cannot list {url}", error)
            # Some indexes, PyTorch's among them, answer 403 for a package that they lack.
            is_absent = fault.status == 403 and (self._is_one_of_several(url) or self._is_open(url))
            if is_index and (fault.status == 404 or is_absent):
                return []
            raise fault from None
        parse = parse_json_response if "json" in page.content_type else parse_html_page
        return _with_dates(list(parse(page)), page.content)

    def _is_one_of_several(self, page: str) -> bool:
        """Whether the page is on one of several general indexes.

        A lock's index is not: if it shuts us out, another must not answer in its place.
        """
        indexes = self.sources.indexes
        return len(indexes) > 1 and any(page.startswith(f"{i.rstrip('/')}/") for i in indexes)

    def _is_open(self, page: str) -> bool:
        """Whether its index lets us in at all."""
        root = page.rstrip("/").rpartition("/")[0] + "/"
        with suppress(httpx2.HTTPError), self.client.stream("GET", root) as response:
            return bool(response.is_success)
        return False

    def sizes(self, wheels: Iterable[Wheel]) -> dict[Wheel, Sizes]:
        """The sizes of these wheels, where they can be learnt."""

        def read(wheel: Wheel) -> Sizes | None:
            key = "sizes", wheel.identity
            if known := self.cache.recall(key, Sizes):
                return known
            found = read_sizes(self.client, wheel)
            if found:
                self.cache.renew(key, lambda: found)
            return found

        distinct = list(dict.fromkeys(wheels))
        with ThreadPoolExecutor(8) as pool:
            sizes = zip(distinct, pool.map(read, distinct), strict=True)
            return {wheel: size for wheel, size in sizes if size}

    def _parse(self, links: Iterable[Link]) -> list[Wheel]:
        wheels = map(Wheel.from_link, links)
        return [wheel for wheel in wheels if wheel and wheel.fits(self.platform)]


def _with_dates(links: list[Link], page: bytes) -> list[Link]:
    """The links with the upload times in an HTML page, as PyTorch's. unearth reads only JSON's."""
    if b"data-upload-time" in page:
        parser = IndexHTMLParser()
        parser.feed(page.decode(errors="replace"))
        times = {
            Link(a.get("href") or "").filename: a.get("data-upload-time") for a in parser.anchors
        }
        for link in links:
            with suppress(ValueError):
                link.upload_time = datetime.fromisoformat(times.get(link.filename) or "")
    return links


def _address(package: str, location: Location) -> str:
    return location.url if location.is_flat else f"{location.url.rstrip('/')}/{package}/"


def _sdist_of(link: Link) -> tuple[str, Version] | None:
    with suppress(InvalidSdistFilename):
        return parse_sdist_filename(link.filename)
    return None

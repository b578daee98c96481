"""Where wheels come from: the flags first, then the installer's own settings, then the other's."""

import configparser
import hashlib
import os
import ssl
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from platformdirs import site_config_path, user_config_path
from unearth import PackageFinder

from wheelbisect.config.option_kinds import Words
from wheelbisect.config.states.declared import uv_indexes
from wheelbisect.errors import BadInputError
from wheelbisect.model import Workload
from wheelbisect.redact import remember_url
from wheelbisect.system.disk import write_whole

_Layer = dict[str, list[str]]
_TRUE = ("1", "true", "yes", "on")
_PIP_LISTS = ("extra-index-url", "find-links", "trusted-host")
_PIP_VALUES = ("index-url", "no-index", "cert", "client-cert", "proxy", "keyring-provider")
LOCATION_KEYS = ("find-links", "index-url", "extra-index-url")


@dataclass(frozen=True)
class Location:
    url: str
    is_flat: bool = False  # a folder or page of files, and no index


@dataclass(frozen=True)
class Sources:
    """The indexes and find-links of a run, and how to reach them."""

    indexes: tuple[str, ...]  # in order of priority, so the default index is last
    find_links: tuple[str, ...]
    trusted_hosts: tuple[str, ...] = ()
    # uv's guard against dependency confusion: a package comes from the first index that has it.
    first_index_only: bool = False
    certificates: tuple[str, ...] = ()  # bundles that are trusted beside the system's
    client_cert: str | None = None
    proxy: str | None = None
    keyring_provider: str | None = None
    # Each package that has a location of its own. With None, it may come only from those above.
    pinned: tuple[tuple[str, Location | None], ...] = ()
    # A lock's. A package that is not pinned comes from the first of these that has it, if any.
    preferred: tuple[Location, ...] = ()
    sides: tuple["Sources", ...] = ()  # those of the good and the bad state

    @property
    def general(self) -> list[Location]:
        """The locations that serve any package."""
        flat = [Location(url, is_flat=True) for url in self.find_links]
        return [*flat, *map(Location, self.indexes)]

    @property
    def locations(self) -> list[str]:
        own = [*self.preferred, *(home for _, home in self.pinned if home)]
        urls = [*self.indexes, *self.find_links, *(each.url for each in own)]
        urls += [url for side in self.sides for url in side.locations]
        return list(dict.fromkeys(urls))

    def for_logins(self) -> "Sources":
        """The sources for installing wheels by URL. uv asks no index then, but takes its login."""
        remote = (url for url in self.locations if not url.startswith("file:"))
        others = [url for url in remote if url not in (*self.indexes, *self.find_links)]
        return replace(self, indexes=(*others, *self.indexes))

    def for_building(self) -> "Sources":
        """The sources for what a build requires. That is in no lock, so a lock's go first."""
        indexes = [each.url for each in self.preferred if not each.is_flat]
        flat = [each.url for each in self.preferred if each.is_flat]
        return replace(
            self,
            indexes=(*indexes, *self.indexes),
            find_links=(*flat, *self.find_links),
            first_index_only=self.first_index_only or bool(indexes),
        )

    def trusted_files(self) -> list[Path]:
        """The certificates that listing and installing trust, whichever tool they were set for."""
        system = ssl.get_default_verify_paths()
        usual = [Path(file) for file in (system.openssl_cafile, system.cafile) if file]
        files = [file for file in usual if file.is_file()]
        for name in self.certificates:
            path = Path(name).expanduser()
            if path.is_dir():
                files += sorted(path.glob("*.0"))
            else:
                files.append(path)
        return list(dict.fromkeys(files))

    def certificate_bundle(self, folder: Path) -> str | None:
        """One file of all the trusted certificates, since an installer takes only one."""
        content = b"\n".join(file.read_bytes() for file in self.trusted_files())
        if not content:
            return None
        bundle = folder / f"{hashlib.sha256(content).hexdigest()[:32]}.pem"
        if not bundle.exists():
            folder.mkdir(parents=True, exist_ok=True)
            write_whole(bundle, content)
        return str(bundle)


def read_sources(
    options: Words,
    installer: str,
    workloads: Sequence[Workload] = (),
    projects: Sequence[tuple[Mapping[str, Any], Path]] = (),
) -> Sources:
    """The sources that the flags and uv's and pip's settings name.

    `projects` are further tables of uv's settings, each with its folder.
    """
    scripts = [(each.uv_settings, each.path.parent) for each in workloads if each.uv_settings]
    uv_layers = [_uv_environment(), *starmap(_uv_layer, [*scripts, *projects, *_uv_files()])]
    pip_layers = [_pip_settings()]
    configured = uv_layers + pip_layers if installer == "uv" else pip_layers + uv_layers
    layers: list[Words] = [options, *configured]

    def every(key: str, among: Sequence[Words] = layers) -> list[str]:
        return _words_in(among, key)

    def first(key: str) -> str | None:
        return next(iter(every(key)), None)

    for key in LOCATION_KEYS:
        for location in every(key, [options]):
            if "://" not in location and not Path(location).expanduser().exists():
                raise BadInputError(f"--{key} {location} does not exist", "Give a path or a URL.")
    default_index = first("index-url") or PackageFinder().sources[0]["url"]
    no_index = (first("no-index") or "").lower() in _TRUE
    strategy = first("index-strategy") or "first-index"
    proxy = first("proxy")
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"  # as pip reads it
    remember_url(proxy or "")
    bundles = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    return Sources(
        indexes=() if no_index else as_urls([*every("extra-index-url"), default_index]),
        find_links=as_urls(every("find-links")),
        trusted_hosts=tuple(
            urlsplit(host).netloc if "://" in host else host for host in every("trusted-host")
        ),
        first_index_only=bool(every("extra-index-url", uv_layers)) and strategy == "first-index",
        certificates=tuple(filter(None, [first("cert"), *bundles])),
        client_cert=first("client-cert"),
        proxy=proxy,
        keyring_provider=first("keyring-provider"),
    )


def configured_locations(options: Words) -> tuple[str, ...]:
    """Every location that the flags and the settings name, also those that a run would not use."""
    tables = list(_uv_files())
    layers = [options, _uv_environment(), _pip_settings(), *starmap(_uv_layer, tables)]
    words = []
    for layer in layers:
        for key in LOCATION_KEYS:
            words += _words_in([layer], key)
    for table, folder in tables:
        words += [with_credentials(each.url, each.name) for each in uv_indexes(table, folder)]
    return as_urls(words)


def _words_in(layers: Iterable[Words], key: str) -> list[str]:
    words = []
    for layer in layers:
        words += [word.strip() for word in layer.get(key, []) if word.strip()]
    return words


def same_place(url: str, other: str) -> bool:
    """Whether two URLs are the same, whatever their logins."""

    def bare(text: str) -> str:
        parts = urlsplit(text)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2].lower()).geturl().rstrip("/")

    return bare(url) == bare(other)


def as_urls(locations: Iterable[str]) -> tuple[str, ...]:
    """Each location once, as a URL. Like pip, this passes over a configured path that is gone."""
    urls = []
    for location in locations:
        if "://" in location:
            try:
                remember_url(location)
            except ValueError as error:
                raise BadInputError(f"{location} is not a URL: {error}") from None
            urls.append(location)
        elif (path := Path(location).expanduser()).exists():
            urls.append(path.resolve().as_uri())
    return tuple(dict.fromkeys(urls))


def _pip_settings() -> _Layer:
    written, layer = read_pip_settings(), {}
    for key, value in written.items():
        if key in _PIP_LISTS:
            layer[key] = value.split()
        elif key in _PIP_VALUES:
            layer[key] = [value]
    return layer


def _uv_environment() -> _Layer:
    def words(*names: str, separator: str | None = None) -> list[str]:
        return [word for name in names for word in os.environ.get(name, "").split(separator)]

    def indexes(*names: str) -> list[str]:
        urls = []
        for word in words(*names):
            name, _, url = word.partition("=")  # NAME=URL, or a URL alone
            urls.append(word if "/" in name else with_credentials(url, name))
        return urls

    return {
        "index-url": indexes("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
        "extra-index-url": indexes("UV_INDEX", "UV_EXTRA_INDEX_URL"),
        "find-links": words("UV_FIND_LINKS", separator=","),
        "trusted-host": words("UV_INSECURE_HOST"),
        "index-strategy": words("UV_INDEX_STRATEGY"),
        "keyring-provider": words("UV_KEYRING_PROVIDER"),
    }


def _uv_files() -> Iterator[tuple[Mapping[str, Any], Path]]:
    if explicit := os.environ.get("UV_CONFIG_FILE"):
        paths = [Path(explicit)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        paths = []
    else:
        folders = (Path.cwd(), *Path.cwd().parents)
        nearby = (folder / name for folder in folders for name in ("uv.toml", "pyproject.toml"))
        paths = [path for path in nearby if _uv_table(path)][:1]
        paths += [user_config_path("uv") / "uv.toml", site_config_path("uv") / "uv.toml"]
        paths.append(Path("/etc/uv/uv.toml"))
    for path in paths:
        table = _uv_table(path)
        yield {**table, **table.get("pip", {})}, path.parent


def _uv_table(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadInputError(
            f"cannot read uv's settings in {path}: {error}", "Fix it, or set UV_NO_CONFIG=1."
        ) from None
    return dict(table.get("tool", {}).get("uv", {})) if path.name == "pyproject.toml" else table


def _uv_layer(table: Mapping[str, Any], folder: Path) -> _Layer:
    def values(key: str) -> list[str]:
        value = table.get(key, [])
        return [str(item) for item in (value if isinstance(value, list) else [value])]

    locations = {key: values(key) for key in ("index-url", "extra-index-url", "find-links")}
    for index in table.get("index", []):
        if index.get("explicit"):
            continue
        if index.get("format") == "flat":
            key = "find-links"
        elif index.get("default"):
            key = "index-url"
        else:
            key = "extra-index-url"
        locations[key].append(with_credentials(index.get("url", ""), index.get("name", "")))
    layer = {key: values(key) for key in ("no-index", "index-strategy", "keyring-provider")}
    layer["trusted-host"] = values("allow-insecure-host")
    for key, urls in locations.items():
        layer[key] = [url if "://" in url else str(folder / url) for url in urls]
    return layer


def with_credentials(url: str, index_name: str) -> str:
    """Adds the user and password that uv's or Poetry's variables hold for a named index."""
    name = "".join(c if c.isalnum() else "_" for c in index_name.upper())
    user = password = ""
    for variable in (f"UV_INDEX_{name}", f"POETRY_HTTP_BASIC_{name}"):
        user = user or os.environ.get(f"{variable}_USERNAME", "")
        password = password or os.environ.get(f"{variable}_PASSWORD", "")
    parts = urlsplit(url)
    if not (user or password) or parts.username or not parts.netloc:
        return url
    credentials = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return parts._replace(netloc=f"{credentials}@{parts.netloc}").geturl()


def read_pip_settings() -> dict[str, str]:
    """pip's settings, by long option. Asking pip itself takes most of a second."""
    parser = configparser.RawConfigParser()
    parser.optionxform = _long_option  # type: ignore[method-assign, assignment]
    for file in _pip_files():
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            # The parser's own message quotes the line, which may hold a password.
            raise BadInputError(
                f"cannot read pip's settings in {file}: {type(error).__name__}",
                "`pip config list` says more.",
            ) from None
    written = []
    for section in ("global", "install"):
        if section in parser:
            written += parser.items(section)
    written += [(_long_option(k[4:]), v) for k, v in os.environ.items() if k.startswith("PIP_")]
    return {key: value for key, value in written if value}


def _pip_files() -> Iterable[Path]:
    """pip's configuration files. Later ones win."""
    own = os.environ.get("PIP_CONFIG_FILE")
    if own == os.devnull:
        return
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [*(Path(folder, "pip") for folder in shared), Path("/etc")]
    if not (own and Path(own).exists()):
        folders += [Path.home() / ".pip", user_config_path("pip")]
    yield from (folder / "pip.conf" for folder in (*folders, Path(sys.prefix)))
    if own:
        yield Path(own)


def _long_option(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")

"""A run's sources as its result keeps them, with no login, and as `explain` takes them up again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelbisect.config.option_kinds import Words
from wheelbisect.config.settings import Config
from wheelbisect.config.states import local_path
from wheelbisect.errors import BadInputError
from wheelbisect.packages.index.owners import known_locations, sources_of, within_reach
from wheelbisect.packages.index.sources import (
    LOCATION_KEYS,
    Location,
    Sources,
    as_urls,
    same_place,
)
from wheelbisect.redact import MASK, redact

_KINDS = {"index": False, "find-links": True}  # of a location, and whether that is flat


def stored_words(sources: Sources, used: Sequence[str] = ()) -> dict[str, list[str]]:
    """The sources as a result keeps them.

    `used` include the two states' own. Their files name them again, but not their logins.
    """
    own = [_word(url) for url in used if url not in sources.locations]
    words = {
        "index-url": [_word(url) for url in sources.indexes[-1:]],
        "extra-index-url": [_word(url) for url in sources.indexes[:-1]],
        "find-links": [_word(url) for url in sources.find_links],
        "no-index": [] if sources.indexes else ["true"],
        "index-strategy": ["first-index"] if sources.first_index_only else [],
        "state-index": [word for word in own if MASK in word],
    }
    for location in sources.preferred:
        words.setdefault(f"preferred-{_kind(location)}", []).append(_word(location.url))
    for package, home in sources.pinned:
        if home:
            words.setdefault(f"package-{_kind(home)}", []).append(f"{package}={_word(home.url)}")
        elif sources.preferred:
            words.setdefault("package-index", []).append(f"{package}=")
    return {key: given for key, given in words.items() if given}


def restore_sources(stored: Words, typed: Words, own: Words, config: Config) -> Sources:
    """The sources of a stored run, with their logins.

    `typed` are the run's flags and its files' lines, and `own` the flags of `explain`.
    """
    sources = sources_of(config)
    if not stored:  # by an earlier release
        stored = _over_settings(typed, own, sources)
    written = [word for key in LOCATION_KEYS for word in typed.get(key, []) if MASK not in word]
    finder = _Finder(own, [*known_locations(config), *as_urls(written)], stored)
    sources = replace(
        sources,
        indexes=_indexes(own, finder),
        find_links=(*finder.new("find-links"), *finder.every("find-links")),
        first_index_only="index-strategy" in stored,
    )
    if sources.indexes:
        finder.every("state-index", "extra-index-url")  # stops where a login is missing
    pinned: dict[str, Location | None] = {}
    preferred = []
    for kind, is_flat in _KINDS.items():
        if not (is_flat or sources.indexes):
            continue
        flag = "find-links" if is_flat else "extra-index-url"
        preferred += [Location(url, is_flat) for url in finder.every(f"preferred-{kind}", flag)]
        for line in stored.get(f"package-{kind}", []):
            package, _, word = line.partition("=")
            pinned[package] = finder.home(word, flag) if word else None
    return within_reach(replace(sources, pinned=tuple(pinned.items()), preferred=tuple(preferred)))


def _indexes(own: Words, finder: "_Finder") -> tuple[str, ...]:
    if "no-index" in own:
        return ()
    default = finder.new("index-url")[-1:] or finder.every("index-url")
    extra = [*finder.new("extra-index-url"), *finder.every("extra-index-url")]
    return tuple(dict.fromkeys([*extra, *default]))


def _over_settings(typed: Words, own: Words, sources: Sources) -> Words:
    """The stored words for a result from an earlier release, which has only its flags.

    Today's default index may not be the one that it had, so one must be named.
    """
    if not {*typed, *own} & {"index-url", "no-index"}:
        raise BadInputError(
            "this result is from an earlier wheelbisect, and does not say which index its run used",
            "Name that index with --index-url, or run the search again.",
        )
    words = stored_words(sources)
    for key in ("extra-index-url", "find-links"):
        words[key] = [*typed.get(key, []), *words.get(key, [])]
    if "index-url" in typed:
        words["index-url"] = list(typed["index-url"][-1:])
    if "no-index" in typed:
        words["index-url"], words["extra-index-url"] = [], []
    return words


class _Finder:
    """Turns a stored word into its URL, with the login that was masked in it."""

    def __init__(self, own: Words, known: Sequence[str], stored: Words) -> None:
        self._own = {key: as_urls(own.get(key, [])) for key in LOCATION_KEYS}
        self._given = [url for urls in self._own.values() for url in urls]
        self._known, self._stored, self._is_offline = known, stored, "no-index" in own

    def new(self, key: str) -> list[str]:
        """The locations given to `explain`, but for those that only give a masked login."""
        words = []
        for name, given in self._stored.items():
            if name.startswith("package-"):
                words += [word.partition("=")[2] for word in given]
            else:
                words += given
        masked = [word for word in words if MASK in word]
        return [url for url in self._own[key] if not any(_stands_for(url, w) for w in masked)]

    def every(self, key: str, flag: str = "") -> list[str]:
        urls = (self._find(word, flag or key) for word in self._stored.get(key, []))
        return list(dict.fromkeys(url for url in urls if url))

    def home(self, word: str, flag: str) -> Location | None:
        """A package's own location, or what the user named instead if that folder is gone."""
        if url := self._find(word, flag):
            return Location(url, flag == "find-links")
        return self._replacement(flag)

    def _replacement(self, flag: str) -> Location | None:
        """The location named for a folder that is gone.

        Other flags do not count: they would leave its packages to the default index.
        """
        for key in (flag, "index-url"):
            for url in self.new(key):
                return Location(url, is_flat=key == "find-links")
        return None

    def _find(self, word: str, flag: str) -> str | None:
        if MASK in word:
            return self._unmasked(word, flag)
        if "://" in word and not local_path(word):
            return next((url for url in self._given if same_place(url, word)), word)
        path = local_path(word) or Path(word).expanduser()
        if path.exists():
            return path.resolve().as_uri()
        if self._is_offline or self._replacement(flag):
            return None
        raise BadInputError(
            f"the run took packages from {word}, which is gone",
            f"Restore it, or say where they are now with --{flag}.",
        )

    def _unmasked(self, word: str, flag: str) -> str:
        given = [url for url in self._given if _stands_for(url, word)]
        known = [url for url in self._known if _word(url).rstrip("/") == word.rstrip("/")]
        if given or known:
            return [*given, *known][0]
        raise BadInputError(
            f"the run took packages from {word}, and its result does not hold the login",
            f"Give that URL again, with its login, as --{flag}.",
        )


def _stands_for(url: str, word: str) -> bool:
    """Whether a URL is the stored one. It may have no login, where netrc holds that."""
    return same_place(_word(url), word)


def _kind(location: Location) -> str:
    return "find-links" if location.is_flat else "index"


def _word(url: str) -> str:
    """A URL as it is stored. A folder inside the run's own is relative, so both can be moved."""
    path = local_path(url)
    if not path:
        return redact(url)
    if path.is_relative_to(Path.cwd()):
        return redact(f"./{path.relative_to(Path.cwd())}")
    if path.is_relative_to(Path.home()):
        return redact(f"~/{path.relative_to(Path.home())}")
    return redact(str(path))

"""Adds to the user's sources those that a lock, a project or one state's file has chosen."""

from collections.abc import Collection
from dataclasses import replace

from wheelbisect.config.settings import Config
from wheelbisect.config.states import OwnIndex, State, is_default_index, local_path
from wheelbisect.config.states.declared import index_named, uv_indexes
from wheelbisect.packages.index.sources import (
    LOCATION_KEYS,
    Location,
    Sources,
    as_urls,
    configured_locations,
    read_sources,
    same_place,
    with_credentials,
)


def sources_of(config: Config) -> Sources:
    """The sources of the whole run, without what only the good or the bad state has."""
    options, declared = config.options, config.contents.declared
    sources = read_sources(options.words, options.installer, config.workloads, declared.uv_tables)
    logins = known_locations(config)
    bound = dict(declared.bound)
    for script in config.workloads:
        indexes = list(uv_indexes(script.uv_settings, script.path.parent))
        for package, source in script.uv_settings.get("sources", {}).items():
            if "index" in source:
                bound[package] = index_named(source["index"], indexes, "the script")
    pinned = tuple((name, _location(index, logins)) for name, index in bound.items())
    # uv's are among the settings by now, and Poetry's are not.
    others = [_location(each, logins) for each in declared.indexes if not each.is_explicit]
    preferred = tuple(each for each in others if not _is_among(each.url, sources.locations))
    sources = replace(sources, pinned=pinned, preferred=preferred)
    for lock in config.contents.locks:
        sources = _with_lock(sources, lock, declared.indexes, logins)
    return within_reach(sources)


def with_state(sources: Sources, state: State, config: Config) -> Sources:
    """The sources of one side."""
    logins = [*sources.locations, *known_locations(config)]
    if state.is_lock:
        sources = _with_lock(sources, state, config.contents.declared.indexes, logins)
    else:
        sources = _with_lines(sources, state, logins)
    return within_reach(sources)


def known_locations(config: Config) -> list[str]:
    """Every location in the flags, the settings and the files, with its login if it has one."""
    contents = config.contents
    named = list(contents.declared.indexes)
    for state in (*contents.states, *contents.locks):
        named += state.declared
        named += dict.fromkeys(each.index for each in state.packages if each.index)
        named += [OwnIndex(word) for key, word in state.index_options if key in LOCATION_KEYS]
    for script in config.workloads:
        named += uv_indexes(script.uv_settings, script.path.parent)
    own = [with_credentials(each.url, each.name) for each in named]
    return [*configured_locations(config.options.words), *as_urls(own)]


def within_reach(sources: Sources) -> Sources:
    """The sources that can be used. With --no-index, the find-links stand in for the rest."""
    if sources.indexes:
        return sources

    def is_here(location: Location | None) -> bool:
        if not (location and location.is_flat):
            return False
        path = local_path(location.url)
        return bool(path and path.exists())

    pinned = tuple((name, home) for name, home in sources.pinned if is_here(home))
    return replace(sources, pinned=pinned, preferred=tuple(filter(is_here, sources.preferred)))


def _with_lock(
    sources: Sources, lock: State, declared: Collection[OwnIndex], logins: Collection[str]
) -> Sources:
    named = [*declared, *lock.declared]
    explicit = [each.url for each in named if each.is_explicit]
    flat = [each.url for each in named if each.is_flat] + list(sources.find_links)
    homes: dict[OwnIndex | None, Location | None] = {None: None}
    for index in dict.fromkeys(each.index for each in lock.packages):
        if index:
            is_flat = index.is_flat or _is_among(index.url, flat)
            homes[index] = _location(replace(index, is_flat=is_flat), logins)
    pinned = dict(sources.pinned)
    for each in lock.packages:
        if not (each.source or each.is_direct):
            pinned[each.name] = homes[each.index]

    own = [home for home in homes.values() if home]
    extra, default = sources.indexes[:-1], sources.indexes[-1:]
    preferred = list(sources.preferred)
    for home in own:
        is_the_users = _is_among(home.url, [*default, *sources.find_links])
        is_shut = _is_among(home.url, explicit) and not _is_among(home.url, extra)
        if not (is_the_users or is_shut or home in preferred):
            preferred.append(home)
    # What is locked to the default index must not come from the lock's other ones.
    others = [url for url in extra if not _is_among(url, [home.url for home in own])]
    return replace(
        sources,
        indexes=(*others, *default),
        pinned=tuple(pinned.items()),
        preferred=tuple(preferred),
    )


def _with_lines(sources: Sources, state: State, logins: Collection[str]) -> Sources:
    """The sources with a file's index lines. As in pip, its --index-url replaces the default."""

    def words(key: str) -> list[str]:
        return [word for each, word in state.index_options if each == key]

    def urls(key: str) -> list[str]:
        own = (url for url in as_urls(words(key)) if not is_default_index(url))
        return [_with_login(url, logins) for url in own]

    default = urls("index-url")[-1:] or sources.indexes[-1:]
    indexes = [*urls("extra-index-url"), *sources.indexes[:-1]]
    if any(map(is_default_index, words("extra-index-url"))):
        indexes += sources.indexes[-1:]
    indexes = [*(url for url in dict.fromkeys(indexes) if url not in default), *default]
    return replace(
        sources,
        indexes=tuple(indexes) if sources.indexes and not words("no-index") else (),
        find_links=tuple(dict.fromkeys([*urls("find-links"), *sources.find_links])),
    )


def _location(index: OwnIndex, logins: Collection[str]) -> Location:
    (url,) = as_urls([with_credentials(index.url, index.name)])
    return Location(_with_login(url, logins), index.is_flat)


def _with_login(url: str, logins: Collection[str]) -> str:
    """The URL with a login that is known for it, since a lock leaves that out."""
    return next((each for each in (url, *logins) if "@" in each and same_place(each, url)), url)


def _is_among(url: str, others: Collection[str]) -> bool:
    return any(same_place(url, other) for other in others)

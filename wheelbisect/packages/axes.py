"""From a range to the releases that it holds."""

from collections.abc import Mapping

from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.config.ranges import Range, newest_of_each_minor
from wheelbisect.config.settings import Config
from wheelbisect.errors import BadInputError
from wheelbisect.model import Axis
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.wheels import IN_BASE, Wheel
from wheelbisect.redact import redact


def package_of(key: str, cuda: int | None) -> str:
    return nvidia.package_name(key, cuda) if key in nvidia.TITLES and cuda else key


def select_axis(
    key: str, package: str, releases: Mapping[Version, Wheel], config: Config, index: Index
) -> Axis:
    """The axis for a range. It may be empty or lack its baseline: another Python or CUDA may do."""
    # For any Python, so that an older release never passes for the latest.
    offered = (w for w in index.wheels(package) if not (w.is_local or w.yanked))
    pre = config.options.pre
    ordinary = [wheel.version for wheel in offered if pre or not wheel.version.is_prerelease]
    versions = _select(config.ranges[key].among(ordinary), releases, pre)
    if config.options.per == "minor":
        copies = [version for version in versions if releases[version].place]
        versions = sorted([*copies, *newest_of_each_minor({*versions} - {*copies})])
    baseline = next((v for v, w in releases.items() if w.is_in_base or w.place == IN_BASE), None)
    if key in config.baselines:
        wanted = config.baselines[key].among(ordinary)
        matches = _select(wanted, releases, pre=False) or _select(wanted, releases, pre)
        candidates = [version for version in matches if version in versions] or matches
        baseline = candidates[0] if candidates else None
    is_watch = key in config.baselines and config.options.fail_on in ("regression", "never")
    if (versions or is_watch) and baseline and baseline not in versions:
        versions = sorted([*versions, baseline])
    return Axis(package, tuple(versions), baseline)


def any_python_releases(index: Index, package: str) -> dict[Version, Wheel]:
    """One wheel of each release, for any Python: a base's if there is one, else one not yanked."""
    wheels = sorted(index.wheels(package), key=lambda w: (w.version, w.is_local, not w.yanked))
    return {wheel.version: wheel for wheel in wheels}


def published(index: Index, package: str, pre: bool = False) -> list[Version]:
    """Every release with a wheel for this platform: any of them could hold a change."""
    return sorted(
        version for version in index.published(package) if pre or not version.is_prerelease
    )


def no_release_error(index: Index, package: str, wanted: Range) -> BadInputError:
    releases = any_python_releases(index, package)
    if not releases and (home := index.home(package)):
        return BadInputError(
            f"{package} is to come from {redact(home.url)}, which has no wheel of it for this"
            " platform",
            "Check that index and its login, or use --no-index --find-links DIR.",
        )
    if not releases:
        return BadInputError(
            f"no index has a wheel of {package} for this platform",
            "Check the name, and --index-url or --find-links. Source distributions are not used.",
        )
    ordinary = [v for v, w in releases.items() if not v.is_prerelease and not w.yanked]
    shown = ordinary or list(releases)
    tip = f"Releases for this platform run from {shown[0]} to {shown[-1]}."
    if hidden := [str(version) for version in releases if wanted.holds(version)]:
        tip += f" Yanked releases must be named, and pre-releases take --pre: {', '.join(hidden)}."
    return BadInputError(f"no {package} release is in {wanted.text}", tip)


def rank_build(version: Version) -> tuple[bool, bool, Version]:
    """A sort key for one release's builds, with the best last.

    A CUDA build wins, since an index has those only if the user has asked for them.
    """
    return (version.local or "").startswith("cu"), not version.local, version


def _select(wanted: Range, releases: Mapping[Version, Wheel], pre: bool) -> list[Version]:
    copies, taken = [], []
    for version, wheel in releases.items():
        if wheel.place:
            if wheel.place in wanted.places:
                copies.append(version)
        elif wanted.takes(version, pre or wheel.is_in_base):
            is_hidden = wheel.yanked and not (wheel.is_in_base or wanted.names(version))
            if not is_hidden:
                taken.append(version)
    # Builds such as 2.6.0 and 2.6.0+cpu are one release.
    own = next((version.local for version, wheel in releases.items() if wheel.is_in_base), "")
    taken.sort(key=lambda v: (releases[v].is_in_base, v.local == own, rank_build(v)))
    best_builds = {version.public: version for version in taken}
    named_builds = [version for version in taken if version.local and str(version) in wanted.named]
    return sorted({*best_builds.values(), *named_builds, *copies})

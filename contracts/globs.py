"""Platform-independent glob matching of relative paths."""

from collections.abc import Callable, Iterable
from functools import lru_cache


def build_glob_matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Return a predicate that tests a path against `globs`.

    `*` matches within one path component, `**` across directories, and both match dotfiles.
    `dir/` means `dir/**`.
    """
    return _compile_globs(tuple(globs))


@lru_cache(maxsize=256)
def _compile_globs(globs: tuple[str, ...]) -> Callable[[str], bool]:
    if not globs:
        return lambda _path: False
    from wcmatch import glob

    patterns = [pattern.removeprefix("./") + ("**" if pattern.endswith("/") else "") for pattern in globs]
    return glob.compile(patterns, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX, limit=0).match

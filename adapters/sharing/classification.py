"""Classifies ignored paths as dependencies or build output, using the toolchain table."""

import os
import stat
from collections.abc import Callable, Collection, Container
from functools import lru_cache
from typing import Literal, NamedTuple

from sealrun.adapters.filesystem.file_copy import try_lstat
from sealrun.adapters.filesystem.paths import get_basename, get_parent, iter_parents
from sealrun.adapters.toolchains.table import TOOLCHAINS, UNREPORTED_NAMES

Kind = Literal["dependency", "build", "generated", "granted"]
"""`granted`: named by `share`, and not recognised."""

_EXECUTABLE_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Classification(NamedTuple):
    recognised: dict[bytes, Kind]
    """No path here is within another."""
    unrecognised: list[bytes]


@lru_cache(maxsize=128)
def compile_globs(globs: tuple[str, ...]) -> Callable[[bytes], bool]:
    """Return a predicate that matches a relative path against `globs`, which may contain braces and `**`."""
    if not globs:
        return lambda path: False
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX
    return glob.compile([each.encode() for each in globs], flags=flags).match


@lru_cache
def collect_column(column: str) -> tuple[str, ...]:
    return tuple(value for toolchain in TOOLCHAINS for value in getattr(toolchain, column))


def is_in_column(column: str, path: bytes) -> bool:
    return compile_globs(collect_column(column))(get_basename(path))


def classify_paths(
    root: bytes, ignored_paths: Collection[bytes], source_directories: Container[bytes]
) -> Classification:
    """Classify `ignored_paths`. A path inherits the kind of a parent directory, as with the rule `build/*`.

    That directory becomes the recognised path only if it ignores itself, as a virtual environment does: any
    other can gain files that git does not ignore. `source_directories` already contain such files, so a
    name such as `lib` is not sufficient to classify one of them.
    """
    result = Classification({}, [])
    kinds: dict[bytes, Kind | None] = {}
    self_ignoring = {get_parent(path) for path in ignored_paths if get_basename(path) == b".gitignore"}
    for path in ignored_paths:
        for candidate in (*reversed(list(iter_parents(path))), path):
            if candidate not in kinds:
                is_source = candidate in source_directories and get_basename(candidate) != b"node_modules"
                classify = _classify_source_directory if is_source else _classify_path
                kinds[candidate] = classify(root + b"/" + candidate)
            if kind := kinds[candidate]:
                is_fully_ignored = candidate in self_ignoring and candidate not in source_directories
                result.recognised[candidate if is_fully_ignored else path] = kind
                break
        else:
            if not compile_globs(UNREPORTED_NAMES)(get_basename(path)):
                result.unrecognised.append(path)
    return result


def _classify_source_directory(directory: bytes) -> Kind | None:
    """Recognise a build directory that git tracks because of a file such as `.gitkeep`."""
    is_build = is_in_column("build_output", directory) and has_marker(directory, "build_markers")
    return "build" if is_build else None


def _classify_path(path: bytes) -> Kind | None:
    if is_in_column("dependencies", path):
        return "dependency"
    if is_in_column("generated", path):
        return "generated"
    if not (stat_result := try_lstat(path)):
        return None
    if stat.S_ISDIR(stat_result.st_mode) and has_marker(path, "dependency_markers"):
        return "dependency"
    if is_in_column("build_output", path):
        return "build"
    if stat.S_ISDIR(stat_result.st_mode):
        return "build" if has_marker(path, "build_markers") else None
    return "build" if _is_native_executable(path, stat_result) else None


def has_marker(directory: bytes, column: str) -> bool:
    return any(os.path.lexists(directory + b"/" + name.encode()) for name in collect_column(column))


def _is_native_executable(path: bytes, stat_result: os.stat_result) -> bool:
    mode = stat_result.st_mode
    if not (stat.S_ISREG(mode) and mode & stat.S_IXUSR and os.access(path, os.R_OK)):
        return False
    with open(path, "rb", buffering=0) as file:
        return file.read(4) in _EXECUTABLE_MAGIC

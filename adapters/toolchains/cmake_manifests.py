"""A CMake project's build directory, and the options that configure it again from scratch."""

import os
import re
from pathlib import Path

from sealrun.adapters.toolchains.project_files import ProjectFiles, read_text

_CACHE_GLOBS = (
    "*/CMakeCache.txt",
    "*build*/*/CMakeCache.txt",
    "out/*/CMakeCache.txt",
    "out/*/*/CMakeCache.txt",
)
_DEFAULT_BUILD_DIRECTORIES = ("build", "_build", ".build", "out", "cmake-build-debug")
_OPTION = re.compile(r'\boption\s*\(\s*(\w+)\s+"(?:[^"\\]|\\.)*"\s*([^\s)]*)', re.IGNORECASE)
_TEST_OPTION = re.compile(r"(\w+_)?(BUILD|ENABLE|WITH)_?(UNIT_?)?TEST(S|ING)?|[^_]+_TESTS?", re.IGNORECASE)
_TRUE_VALUES = ("ON", "TRUE", "YES", "Y", "1")
_FALSE_VALUES = ("OFF", "FALSE", "NO", "N", "0", "")


def read_cmake_sources(workspace: Path) -> str:
    """Return the text of the top-level CMakeLists.txt and the modules in cmake/, without comment lines."""
    paths = [workspace / "CMakeLists.txt", *sorted(workspace.glob("cmake/*.cmake"))]
    return re.sub(r"(?m)^[ \t]*#.*", "", "\n".join(map(read_text, paths)))


def read_cache(build_directory: Path) -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w+):\w+=(.*)", read_text(build_directory / "CMakeCache.txt")))


def find_build_directory(project: ProjectFiles) -> str | None:
    """Return the most recently configured ignored build directory, or else a conventional ignored name."""
    workspace = project.workspace
    caches = [
        path
        for pattern in _CACHE_GLOBS
        for path in workspace.glob(pattern)
        if (source := read_cache(path.parent).get("CMAKE_HOME_DIRECTORY"))
        and Path(source.replace("\0", "")).resolve() == workspace.resolve()
    ]
    caches.sort(key=lambda path: (path.with_name("CTestTestfile.cmake").exists(), os.path.getmtime(path)))
    configured = [project.format_path(path.parent) for path in reversed(caches)]
    # CMake rejects a cache that was created for another source directory.
    unused = [name for name in _DEFAULT_BUILD_DIRECTORIES if not read_cache(workspace / name)]
    # git rejects a path through a symbolic link.
    names = [
        name for name in configured + unused if (workspace / name).resolve() == workspace.resolve() / name
    ]
    return next(iter(project.filter_ignored_directories(names)), None)


def list_configure_options(sources: str, cache: dict[str, str]) -> list[str]:
    """Return the options that reproduce `cache` when the build directory is absent, with tests enabled."""
    options = []
    if (generator := cache.get("CMAKE_GENERATOR", "Unix Makefiles")) != "Unix Makefiles":
        options += ["-G", generator]
    if build_type := cache.get("CMAKE_BUILD_TYPE"):
        options.append(f"-DCMAKE_BUILD_TYPE={build_type}")
    for name, default in dict(_OPTION.findall(sources)).items():
        if default.upper() in _FALSE_VALUES:
            is_enabled = (
                cache[name].upper() in _TRUE_VALUES if name in cache else _TEST_OPTION.fullmatch(name)
            )
            options += [f"-D{name}=ON"] if is_enabled else []
        elif default.upper() in _TRUE_VALUES and cache.get(name, "ON").upper() in _FALSE_VALUES:
            options.append(f"-D{name}=OFF")
    return options

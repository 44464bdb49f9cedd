"""The dataclasses of the toolchain table: `Toolchain`, `ToolCache`, `Installer` and `ErrorPattern`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sealrun.adapters.toolchains.project_files import ProjectFiles
from sealrun.contracts.failures import Code


@dataclass(frozen=True)
class DetectedCommand:
    command: str
    """A shell command to run in the workspace."""
    source: Path
    """The file that declares it."""
    program: str
    """The executable that it needs."""


class ErrorPattern(NamedTuple):
    pattern: str
    """Matches from the start of a line. A group named `argument` must also occur in the command."""
    code: Code = "INVALID_CONFIG"
    context: str = ""
    """A pattern that must match elsewhere in the output."""


@dataclass(frozen=True)
class ToolCache:
    """A directory outside the project in which a tool keeps downloads or build results."""

    name: str
    variable: str
    """The environment variable that sets its location."""
    default: str | None
    """Its location relative to the home directory, while `variable` is not set."""
    is_general: bool = False
    """If true, any project may use it, as through `npx`; if not, only one with its toolchain's manifest."""
    copied_entries: tuple[str, ...] = ()
    """Globs of the top-level entries that an attempt gets under `landlock`. With none it starts empty."""
    immutable_entries: tuple[str, ...] = ()
    """Globs of copied entries that the tool never rewrites, so that a symbolic link can replace the copy."""
    immutable_files: tuple[str, ...] = ()
    """The same for files alone, where the tool needs real directories around them."""
    link_variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Variables that make the tool install the content of those symbolic links, not the links."""
    copy_condition: str | None = None
    """A manifest without which `copied_entries` are not copied, since most projects would not use them."""
    max_entries: int = 200_000
    """With more entries to copy or link it starts empty, as each attempt has to compare them all."""
    has_absolute_paths: bool = False
    """If true, its content is valid only at the path where the tool wrote it."""
    locate: Callable[[Mapping[str, str]], str | None] | None = None
    """Finds its location from the caller's variables, where `variable` is not just that path."""
    value_template: str = "{path}"
    """The value of `variable` that sets the location to `path`. `previous` is the caller's value."""


@dataclass(frozen=True)
class Installer:
    """How dependencies are installed, for a package manager whose test command does not install them."""

    program: str
    lock_file: str
    """The file that marks the directory to run in."""
    command: str
    directories: tuple[str, ...]
    """Where it installs, relative to that directory."""


@dataclass(frozen=True)
class Toolchain:
    """Names are globs of one path component."""

    language: str | None
    """None for a language-independent tool, such as a task runner."""
    manifests: tuple[str, ...] = ()
    """Files that declare dependencies, and show that a project uses the toolchain."""
    dependencies: tuple[str, ...] = ()
    """Ignored files and directories that do not depend on the project's source files."""
    build_output: tuple[str, ...] = ()
    """Ignored files and directories that the tool rebuilds when they are missing."""
    generated: tuple[str, ...] = ()
    """Ignored files that tests need, and that a test command does not rebuild."""
    dependency_markers: tuple[str, ...] = ()
    build_markers: tuple[str, ...] = ()
    """A directory of any name that contains a marker counts as dependencies or build output, respectively."""
    relocated_files: tuple[str, ...] = ()
    """Globs of shared text files whose absolute paths are rewritten for a checkout at another path."""
    non_relocatable_dependencies: tuple[str, ...] = ()
    """Dependencies that cannot be relocated, and so are installed again in a checkout at another path."""
    caches: tuple[ToolCache, ...] = ()
    locations: Mapping[str, str] = field(default_factory=dict)
    """By variable, the tool's default path in the home directory. Needed as an engine may change HOME."""
    variables: tuple[str, ...] = ()
    """The caller's variables that an attempt inherits, besides those of `caches` and `locations`."""
    relocation_variables: Mapping[str, str] = field(default_factory=dict)
    """Set where the caches are at other paths than the user's."""
    installers: tuple[Installer, ...] = ()
    """In order of precedence."""
    test_detectors: tuple[Callable[[ProjectFiles], DetectedCommand | None], ...] = ()
    """In order of precedence."""
    start_errors: tuple[ErrorPattern, ...] = ()
    """Messages of a command that cannot start. Not of a missing module: creating it may be the task."""

"""Read-only access to the user's git repository. Nothing here writes to it or takes its locks."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sealrun.adapters.git import build_git_error, run_git, select_config_variables
from sealrun.adapters.trees.git_config import ConfigEntry, select_portable_config
from sealrun.adapters.trees.gitignore import IGNORE_CASE, relativize_rules

_CORE_SETTING_KEY = re.compile(r"core\.(excludesfile|autocrlf|eol|filemode|ignorecase|precomposeunicode)")
_REF_DIRECTORIES = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")


@dataclass(frozen=True)
class GitState:
    """A repository's state at a snapshot: enough to build a private `.git` that borrows its objects."""

    head: str | None
    branch: str | None
    prefix: str
    object_format: str
    refs: str
    shallow: str
    settings: dict[str, str]
    index: str
    """The output of `git ls-files --stage -t -z`."""
    symbolic_refs: dict[str, str] = field(default_factory=dict)
    config: list[ConfigEntry] = field(default_factory=list)
    nested: dict[str, "GitState"] = field(default_factory=dict)
    """Submodules and nested repositories at any depth, by path."""
    excludes: str = ""
    """For an entry of `nested`, the ignore rules from outside its working tree."""

    def encode(self) -> bytes:
        return json.dumps(asdict(self), sort_keys=True).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls._from_fields(json.loads(data))

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Self:
        nested = {path: cls._from_fields(state) for path, state in fields.pop("nested", {}).items()}
        config = [(key, value) for key, value in fields.pop("config", [])]
        return cls(**fields, nested=dict(nested), config=config)


@dataclass(frozen=True)
class Repository:
    directory: Path
    """The top level of the working tree, or a directory within it."""
    top: Path
    git_dir: Path
    common_dir: Path
    object_format: str
    head: str | None
    environment: Mapping[str, str] = field(repr=False, compare=False)
    """The variables that select the user's git configuration."""

    @classmethod
    def discover(cls, directory: Path, environment: Mapping[str, str] | None = None) -> Self | None:
        """Return the repository that contains `directory`, or None if there is none."""
        variables = select_config_variables(environment)
        options = ["--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format"]
        result = run_git(
            ["rev-parse", *options, "--verify", "-q", "HEAD"],
            cwd=directory,
            check=False,
            caller_environment=variables,
        )
        if b"not a git repository" in result.stderr or b"invalid gitfile" in result.stderr:
            return None
        if result.returncode not in (0, 1):
            raise build_git_error(result, directory)
        top, git_dir, common_dir, object_format, head, *_ = os.fsdecode(result.stdout).split("\n")
        git_path, common_path = ((directory / each).resolve() for each in (git_dir, common_dir))
        if not directory.is_relative_to(top):
            return None
        return cls(directory, Path(top), git_path, common_path, object_format, head or None, variables)

    def run_git(self, *args: str, check: bool = True) -> bytes:
        return run_git(args, cwd=self.directory, check=check, caller_environment=self.environment).stdout

    def is_ignored(self) -> bool:
        """Return whether the enclosing repository ignores `directory` and tracks nothing in it."""
        if self.directory == self.top:
            return False
        path = b"./%b\0" % bytes(self.directory.relative_to(self.top))
        args = ["check-ignore", "--no-index", "--stdin", "-z"]
        result = run_git(args, cwd=self.top, stdin=path, check=False, caller_environment=self.environment)
        return result.returncode == 0 and not self.read_index_listing()

    def read_index_listing(self) -> bytes:
        return self.run_git("ls-files", "--stage", "-t", "-z")

    def get_core_settings(self) -> dict[str, str]:
        """Return the settings that affect what git ignores or reports as modified.

        None of them can run a command or expose a secret.
        """
        return {
            match[1]: value for _, (key, value) in self._config if (match := _CORE_SETTING_KEY.fullmatch(key))
        }

    @cached_property
    def _config(self) -> list[tuple[str, ConfigEntry]]:
        """Every entry with its origin, lowest precedence first."""
        fields = os.fsdecode(self.run_git("config", "-z", "--list", "--show-origin")).split("\0")[:-1]
        entries = (record.partition("\n") for record in fields[1::2])
        pairs = ((key, value if has_value else "true") for key, has_value, value in entries)
        return list(zip(fields[::2], pairs, strict=True))

    def read_excludes(self, settings: dict[str, str]) -> bytes:
        """Return the ignore rules from outside `directory`, relative to it, lowest precedence first."""
        global_excludes = self._get_global_excludes_path(settings)
        names = [os.fsencode(name) for name in self.directory.relative_to(self.top).parts]
        rules = [
            relativize_rules(_read_optional_file(path), names)
            for path in (global_excludes, self.common_dir / "info/exclude")
        ]
        for depth, ancestor in enumerate(reversed(self.directory.parents[: len(names)])):
            rules.append(relativize_rules(_read_optional_file(ancestor / ".gitignore"), names[depth:]))
        ignores_case = settings.get("ignorecase", "").lower() in ("true", "yes", "on", "1")
        return (IGNORE_CASE if ignores_case else b"") + b"".join(rules)

    def list_ignore_inputs(self, settings: dict[str, str]) -> list[Path]:
        """List the files outside `directory`, existing or not, that determine which paths git ignores."""
        origins = {origin for origin, _ in self._config}
        depth = len(self.directory.relative_to(self.top).parts)
        return [
            *(self.top / origin.removeprefix("file:") for origin in origins if origin.startswith("file:")),
            self._expand_home(self.environment.get("GIT_CONFIG_GLOBAL") or "~/.gitconfig"),
            self._get_config_home() / "git/config",
            self._get_global_excludes_path(settings),
            self.git_dir / "index",
            self.common_dir / "info/exclude",
            *(ancestor / ".gitignore" for ancestor in self.directory.parents[:depth]),
        ]

    def list_ref_inputs(self) -> list[Path]:
        """List the files and directories, present or not, that are modified when HEAD or a ref is."""
        roots = [self.common_dir / name for name in _REF_DIRECTORIES]
        return [
            self.git_dir / "HEAD",
            *(self.common_dir / name for name in ("packed-refs", "shallow", "reftable")),
            *roots,
            *(
                Path(directory, name)
                for root in roots
                for directory, names, _ in os.walk(root)
                for name in names
            ),
        ]

    def _get_global_excludes_path(self, settings: dict[str, str]) -> Path:
        return self._expand_home(settings.get("excludesfile", str(self._get_config_home() / "git/ignore")))

    def _get_config_home(self) -> Path:
        return self._expand_home(self.environment.get("XDG_CONFIG_HOME") or "~/.config")

    def _expand_home(self, path: str) -> Path:
        if path.startswith("~/") and "HOME" in self.environment:
            return self.top / self.environment["HOME"] / path[2:]
        return self.top / os.path.expanduser(path)

    def read_git_state(self, settings: dict[str, str]) -> GitState:
        """Return the state with an empty `index`, which is more expensive to read."""
        format_option = "--format=%(HEAD)%00%(objectname)%00%(refname)%00%(symref)"
        output = os.fsdecode(self.run_git("for-each-ref", format_option, *_REF_DIRECTORIES))
        refs = [line.split("\0") for line in output.split("\n")[:-1]]
        branch = next((name for marker, _, name, _ in refs if marker == "*"), None)
        if self.head is None:
            branch = os.fsdecode(self.run_git("symbolic-ref", "-q", "HEAD", check=False)).strip() or None
        return GitState(
            head=self.head,
            branch=branch,
            prefix="/".join(self.directory.relative_to(self.top).parts),
            object_format=self.object_format,
            refs="".join(f"{object_id} {name}\n" for _, object_id, name, target in refs if not target),
            shallow=_read_optional_file(self.common_dir / "shallow").decode(),
            settings={
                key: value for key, value in settings.items() if value.isalnum() and key != "excludesfile"
            },
            index="",
            symbolic_refs={name: target for _, _, name, target in refs if target},
            config=select_portable_config([entry for _, entry in self._config]),
        )

    def list_object_directories(self) -> list[Path]:
        """List the repository's object directory, followed by its alternates."""
        directories = [(self.common_dir / "objects").resolve()]
        for directory in directories:
            lines = os.fsdecode(_read_optional_file(directory / "info/alternates")).splitlines()
            alternates = ((directory / line).resolve() for line in lines if line and not line.startswith("#"))
            directories += [
                each for each in alternates if each not in directories and (each / "pack").is_dir()
            ]
        return directories


def parse_tracked_paths(index: bytes) -> set[bytes]:
    return {record.partition(b"\t")[2] for record in index.split(b"\0")[:-1]}


def _read_optional_file(path: Path) -> bytes:
    return path.read_bytes() if os.path.isfile(path) else b""

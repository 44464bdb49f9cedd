"""Builds the template of a checkout's private `.git`. Attempts can write only the checkout's copy of it."""

import os
from pathlib import Path

from sealrun.adapters.checkouts.clean_files import CleanFiles
from sealrun.adapters.checkouts.git_index_reader import read_index
from sealrun.adapters.checkouts.git_index_writer import (
    GITLINK_MODE,
    encode_entry,
    encode_listing,
    parse_listing,
)
from sealrun.adapters.checkouts.slots import Slot
from sealrun.adapters.checkouts.staged_index import save_base_index, write_blob
from sealrun.adapters.filesystem.removal import clear_directory
from sealrun.adapters.git import NO_USER_CONFIG, run_git
from sealrun.adapters.trees.git_config import format_config
from sealrun.adapters.trees.gitignore import create_minimal_repository
from sealrun.adapters.trees.objects import TreeObjects
from sealrun.adapters.trees.repository import GitState, Repository
from sealrun.contracts.change import SYMLINK_MODE, Tree

_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "946684800 +0000")
_NO_CONVERSION_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"
# Stream every blob into one uncompressed pack, which is much faster than a loose object for each.
_SINGLE_PACK_OPTIONS = ("-c", "core.bigFileThreshold=1", "-c", "core.compression=0", "-c", "core.fsync=none")


class GitTemplateBuilder:
    """Clears the slot's template. `build_mirror` or `build_baseline` then writes all but the index files."""

    def __init__(self, slot: Slot, excludes: bytes) -> None:
        self._slot, self._excludes = slot, excludes
        self.borrowed_directories = [self._slot.object_directory]
        self.repositories: dict[bytes, tuple[bytes, str]] = {}
        """The git directory and object format of each working tree. The top-level path is empty."""
        self.gitlinks: set[bytes] = set()
        """The directories of all submodules, initialized or not."""
        clear_directory(slot.git_template_directory)
        clear_directory(self._slot.object_directory)
        clear_directory(self._slot.borrowed_directory)
        slot.staged_object_directory.mkdir()

    def build_mirror(self, repository: Repository, git_state: GitState, clean_files: CleanFiles) -> None:
        """Mirror the history, refs and index in `git_state`, including those of submodules."""
        self._mirror_repository(b"", b".git", repository, git_state, clean_files)
        for index, (path, state) in enumerate(git_state.nested.items()):
            nested = find_repository(repository.top / path, state)
            if nested is None or not nested.top.is_relative_to(repository.top):
                continue
            is_absorbed = nested.git_dir.is_relative_to(repository.git_dir / "modules")
            name = nested.git_dir.relative_to(repository.git_dir) if is_absorbed else f"nested/{index}"
            self._mirror_repository(
                os.fsencode(path), os.fsencode(f".git/{name}"), nested, state, clean_files
            )

    def build_baseline(self, objects: TreeObjects, tree: Tree) -> None:
        """Create a repository with one commit of the snapshot. The checkout must already contain `tree`."""
        git_dir = self._create_git_directory(b"", b".git", "sha1", self._excludes, [])
        _write_file(git_dir / "config", format_config("sha1", {}, []))
        _write_file(git_dir / "info/attributes", _NO_CONVERSION_ATTRIBUTES)
        change = objects.get_change(tree.change)
        # Git refuses to track a symlink named `.gitmodules`.
        files = {
            path: entry
            for path, entry in objects.get_files(tree.snapshot).items()
            if entry[1] != SYMLINK_MODE or not path.lower().endswith(b".gitmodules")
        }
        path_list = b"".join(path + b"\0" for path in files if path not in change)
        self._run_git(*_SINGLE_PACK_OPTIONS, "update-index", "--add", "-z", "--stdin", stdin=path_list)
        records = []
        for path in change.keys() & files.keys():
            digest, mode = files[path]
            object_id = write_blob(objects.store, digest, self._slot.object_directory, "sha1")
            records.append(f"{mode} {object_id}\t".encode() + path + b"\0")
        if records:
            self._run_git("update-index", "-z", "--index-info", stdin=b"".join(records))
        commit = self._run_git("commit-tree", "-m", "Snapshot of the workspace", self._run_git("write-tree"))
        _write_file(git_dir / "packed-refs", f"{commit} refs/heads/main\n")
        entries = [(path, encode_entry(path, fields)) for path, fields in read_index(git_dir, b"", "sha1")]
        save_base_index(self._slot, b"", entries)
        (git_dir / "index").unlink(missing_ok=True)

    def _mirror_repository(
        self, path: bytes, git_path: bytes, repository: Repository, state: GitState, clean_files: CleanFiles
    ) -> None:
        borrowed = repository.list_object_directories()
        excludes = os.fsencode(state.excludes) if path else self._excludes
        alternates = [self._link_objects(directory) for directory in borrowed[:1]]
        git_dir = self._create_git_directory(path, git_path, state.object_format, excludes, alternates)
        self.borrowed_directories += borrowed[1:]
        # A relative path, because the checkout may be mounted elsewhere.
        work_tree = (
            [("core.worktree", os.fsdecode(os.path.relpath(b"/" + path, b"/" + git_path)))] if path else []
        )
        _write_file(
            git_dir / "config", format_config(state.object_format, state.settings, work_tree + state.config)
        )
        _write_refs(git_dir, state)
        prefix, listing = path and path + b"/", os.fsencode(state.index)
        clean_ids = clean_files.find_object_ids(repository, prefix)
        directory = bytes(self._slot.checkout_root) + b"/" + prefix

        def get_clean_stat(name: bytes, object_id: bytes) -> os.stat_result | None:
            return os.lstat(directory + name) if clean_ids.get(name) == object_id else None

        save_base_index(self._slot, path, encode_listing(listing, get_clean_stat))
        if b" %o " % GITLINK_MODE in listing:
            entries = parse_listing(listing)
            self.gitlinks |= {
                prefix + name
                for name, mode, *_, skip_worktree in entries
                if mode == GITLINK_MODE and not skip_worktree
            }

    def _link_objects(self, objects: Path) -> Path:
        """Return a symlink to `objects`, because a sandbox may mount the checkout over its real path."""
        directory = self._slot.borrowed_directory / str(len(self.repositories))
        # Git LFS looks for its objects next to each alternate.
        for name, target in (("objects", objects), ("lfs/objects", objects.parent / "lfs/objects")):
            if target.is_dir():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).symlink_to(target)
                self.borrowed_directories.append(directory / name)
        return directory / "objects"

    def _create_git_directory(
        self, path: bytes, git_path: bytes, object_format: str, excludes: bytes, alternates: list[Path]
    ) -> Path:
        git_dir = self._slot.git_template_directory / os.fsdecode(git_path)
        create_minimal_repository(git_dir)
        alternates = [*alternates, self._slot.object_directory, self._slot.staged_object_directory]
        _write_file(git_dir / "objects/info/alternates", "".join(f"{each}\n" for each in alternates))
        _write_file(git_dir / "info/exclude", excludes)
        self.repositories[path] = git_path, object_format
        return git_dir

    def _run_git(self, *args: str, stdin: bytes = b"") -> str:
        path_variables = {
            "GIT_DIR": self._slot.git_template_directory / ".git",
            "GIT_WORK_TREE": self._slot.checkout_root,
            "GIT_OBJECT_DIRECTORY": self._slot.object_directory,
        }
        env = {**NO_USER_CONFIG, **_FIXED_DATES, **{name: str(path) for name, path in path_variables.items()}}
        result = run_git(args, cwd=self._slot.checkout_root, stdin=stdin, extra_variables=env)
        return os.fsdecode(result.stdout).strip()


def find_repository(top: Path, state: GitState) -> Repository | None:
    """Return the repository at `top`, or None if it no longer exists or lacks the commit `state.head`."""
    repository = Repository.discover(top) if top.is_dir() else None
    if repository is None or repository.top != top or repository.object_format != state.object_format:
        return None
    if state.head in (None, repository.head):
        return repository
    has_head = repository.run_git("rev-parse", "-q", "--verify", f"{state.head}^{{commit}}", check=False)
    return repository if has_head else None


def _write_refs(git_dir: Path, state: GitState) -> None:
    _write_file(git_dir / "packed-refs", state.refs)
    if state.shallow:
        _write_file(git_dir / "shallow", state.shallow)
    if state.branch or state.head:
        _write_file(git_dir / "HEAD", f"ref: {state.branch}\n" if state.branch else f"{state.head}\n")
    for name, target in state.symbolic_refs.items():
        if name.startswith("refs/") and ".." not in name:
            (git_dir / name).parent.mkdir(parents=True, exist_ok=True)
            _write_file(git_dir / name, f"ref: {target}\n")


def _write_file(path: Path, content: str | bytes) -> None:
    path.write_bytes(os.fsencode(content))

"""The `sitecustomize` of each Python process in an attempt: redirects editable installs to the checkout.

An install of an unsupported type still cannot import the workspace, which the sandbox makes unreadable.
The user's Python may be old, so this file uses only conservative syntax and the standard library.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class ImportRedirector:
    def __init__(self, workspace: str, checkout: str, excluded_directories: "list[str]") -> None:
        self.workspace, self.checkout, self.excluded_directories = workspace, checkout, excluded_directories
        self.link_trees = [entry for entry in sys.path if os.path.basename(entry).startswith("__editable__.")]

    def redirect_path(self, path: str) -> str:
        real_path = os.path.realpath(path) + os.sep
        excluded_prefixes = tuple(
            directory + os.sep for directory in [self.checkout, *self.excluded_directories]
        )
        if not real_path.startswith(self.workspace + os.sep) or real_path.startswith(excluded_prefixes):
            return path
        return os.path.normpath(self.checkout + real_path[len(self.workspace) :])

    def apply(self) -> None:
        sys.path[:] = [self.redirect_path(entry) if os.path.isabs(entry) else entry for entry in sys.path]
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable___"):  # setuptools
                self.redirect_values(getattr(module, "MAPPING", {}))
                for directories in getattr(module, "NAMESPACES", {}).values():
                    directories[:] = map(self.redirect_path, directories)
        for finder in sys.meta_path:  # The `editables` library, which hatch and pdm use.
            self.redirect_values(getattr(finder, "_redirections", {}))
        if self.link_trees:
            sys.meta_path.append(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        """Find `name` in a strict setuptools install: a tree of symlinks to each package's source."""
        for tree in self.link_trees if path is None else []:
            for link, depth in ((name + ".py", 1), (name + "/__init__.py", 2)):
                if os.path.islink(os.path.join(tree, link)):
                    source = self.redirect_path(os.path.join(tree, link))
                    return PathFinder.find_spec(name, [source.rsplit(os.sep, depth)[0]])
        return None

    def redirect_values(self, paths: "dict[str, str]") -> None:
        paths.update({name: self.redirect_path(path) for name, path in paths.items()})


def install_redirector(workspace: str, checkout: str, excluded_directories: "list[str]") -> None:
    hook_directory = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != hook_directory]
    ImportRedirector(workspace, checkout, excluded_directories).apply()
    # This file shadows the environment's sitecustomize, so import that too.
    hook_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = hook_module

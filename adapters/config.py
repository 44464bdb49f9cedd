"""Read the worker's config.yaml, and reload it when the file changes."""

import difflib
import os
import pkgutil
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from sealrun.adapters.filesystem.stat_signature import encode_stat_signature
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.graph_files.error_messages import format_error_detail
from sealrun.adapters.graph_files.parser import ReadError, SizeBudget, find_line_number, parse_yaml_tree
from sealrun.contracts.config import Config, Endpoint, Rule, RuleMatch
from sealrun.contracts.failures import SealrunError

_KNOWN_KEYS = [key for model in (Config, Rule, RuleMatch, Endpoint) for key in model.model_fields]


class ConfigFile:
    def __init__(self, state_directory: StateDirectory, path: Path | None = None) -> None:
        configured_path = path or os.environ.get("SEALRUN_CONFIG")
        self.path = (
            Path(configured_path).expanduser().absolute()
            if configured_path
            else state_directory.root / "config.yaml"
        )
        self._is_required = bool(configured_path)
        self._cached: tuple[bytes | None, Config] = (None, Config())

    def read(self) -> Config:
        try:
            stat_signature = encode_stat_signature(os.stat(self.path))
            if stat_signature != self._cached[0]:
                self._cached = (stat_signature, self._parse(self.path.read_bytes()))
        except OSError as error:
            if self._is_required or not isinstance(error, FileNotFoundError):
                raise SealrunError("INVALID_CONFIG", f"cannot read {self.path}: {error.strerror}") from None
            self._cached = (None, self._cached[1] if self._cached[0] is None else Config())
        return self._cached[1]

    def _parse(self, data: bytes) -> Config:
        try:
            if next(yaml.compose_all(data, yaml.CSafeLoader), None) is None:
                return Config()
        except yaml.YAMLError:
            pass  # The parser below reports the error with its line.
        try:
            tree = parse_yaml_tree(data, SizeBudget())
            return Config.model_validate(tree)
        except ReadError as error:
            raise SealrunError("INVALID_CONFIG", f"{self.path}:{error.line or 1}: {error.message}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            key, message = problem["loc"][-1] if problem["loc"] else "", format_error_detail(problem)
            if problem["type"] == "extra_forbidden":
                close_matches = difflib.get_close_matches(str(key), _KNOWN_KEYS, n=1)
                message = "unknown key" + (f"; did you mean {close_matches[0]!r}?" if close_matches else "")
            line, key_path = find_line_number(tree, problem["loc"]), ".".join(map(str, problem["loc"]))
            raise SealrunError("INVALID_CONFIG", f"{self.path}:{line}: {key_path}: {message}") from None

    def load_callable(self, target: str) -> Callable[..., Any]:
        """Load `package.module:name`, or `file.py:name` relative to the configuration file's directory."""
        source, _, name = target.rpartition(":")
        try:
            if source.endswith(".py"):
                function = runpy.run_path(str(self.path.parent / Path(source).expanduser()))[name]
            else:
                function = pkgutil.resolve_name(target)
        except Exception as error:
            raise SealrunError("INVALID_CONFIG", f"{self.path}: cannot load {target}: {error!r}") from error
        if not callable(function):
            raise SealrunError("INVALID_CONFIG", f"{self.path}: {target} is not a function")
        return function  # type: ignore[no-any-return]

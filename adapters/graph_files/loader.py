"""Loading of a validated graph from a file or a document, with its prompts and child graphs inlined."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sealrun.adapters.graph_files import parser
from sealrun.adapters.graph_files.error_messages import translate_validation_error
from sealrun.adapters.graph_files.expected_types import GRAPH_TYPE, ExpectedType
from sealrun.adapters.graph_files.parser import ReadError, SizeBudget, UnquotedScalar
from sealrun.adapters.graph_files.scalars import convert_data, convert_scalar, convert_schema
from sealrun.contracts.graph import MAX_GRAPH_BYTES, MAX_GRAPH_DEPTH, MAX_NESTING_DEPTH, FileText, Graph, Node
from sealrun.contracts.planner.builder import plan_graph
from sealrun.contracts.planner.errors import GraphError, Location, Problem, format_key_path
from sealrun.contracts.planner.plan import Plan


def load_graph(path: Path, *, root_directory: Path | None = None) -> Graph:
    """Load the graph at `path`, or raise GraphError. If `root_directory` is set, read no file outside it."""
    return load_graph_and_plan(path, root_directory=root_directory)[0]


def parse_graph(document: Any, *, base: Path | None, root_directory: Path | None = None) -> Graph:
    """Like `load_graph`, for JSON data or a `Graph`.

    File references are relative to `base`. If `base` is None, they are errors.
    """
    return parse_graph_and_plan(document, base=base, root_directory=root_directory)[0]


def load_graph_and_plan(path: Path, *, root_directory: Path | None = None) -> tuple[Graph, Plan]:
    loader = _Loader(root_directory)
    return loader.validate_and_plan(loader.load_file(path, ()))


def parse_graph_and_plan(
    document: Any, *, base: Path | None, root_directory: Path | None = None
) -> tuple[Graph, Plan]:
    loader = _Loader(root_directory)
    tree = document.to_document() if isinstance(document, Graph) else document
    return loader.validate_and_plan(loader.load_tree(tree, (), base))


@dataclass(frozen=True)
class _SourceFile:
    path: Path
    data: bytes

    def parse(self, size_budget: SizeBudget) -> Any:
        if self.path.suffix.lower() == ".json":
            return parser.parse_json_tree(self.data)
        return parser.parse_yaml_tree(self.data, size_budget)


class _Loader:
    def __init__(self, root_directory: Path | None) -> None:
        self._root_directory = root_directory.resolve() if root_directory else None
        self._parse_budget, self._tree_budget = SizeBudget(), SizeBudget()
        self._sources: dict[Location, _SourceFile] = {}
        self._trees: dict[Location, Any] = {}
        self._include_stack: list[str] = []
        self._bytes_read = 0
        self._problems: list[Problem] = []

    def validate_and_plan(self, document: Any) -> tuple[Graph, Plan]:
        problems = self._problems
        try:
            graph = Graph.model_validate(document, by_name=False)
            if not problems:
                return graph, plan_graph(graph)
        except ValidationError as error:
            problems += translate_validation_error(error, document)
        except GraphError as error:
            problems += error.problems
        raise GraphError(sorted(problems, key=self._get_file_and_line), self._format_location)

    def load_file(self, path: Path, location: Location) -> Any:
        try:
            source = self._sources[location] = _SourceFile(path, self._read_file(path))
        except ReadError as error:
            format_location = self._format_location if location else lambda _: str(path)
            raise GraphError([(location, error.message)], format_location) from None
        try:
            tree = source.parse(self._parse_budget)
        except ReadError as error:
            file_position = f"{path}:{error.line}" if error.line else str(path)
            raise GraphError([(location, error.message)], lambda _: file_position) from None
        self._include_stack.append(os.path.realpath(path))
        document = self.load_tree(tree, location, path.parent)
        self._include_stack.pop()
        return document

    def load_tree(self, tree: Any, location: Location, base: Path | None) -> Any:
        try:
            self._check_limits(tree, len(location))
        except ReadError as error:
            raise GraphError([(location, error.message)], self._format_location) from None
        return self._convert(tree, GRAPH_TYPE, location, base)

    def _check_limits(self, tree: Any, depth: int) -> None:
        """Check `tree` against the size and depth limits breadth-first, before any recursion into it."""
        level = [tree]
        for _ in range(depth, MAX_NESTING_DEPTH):
            self._tree_budget.consume(sum(len(value) for value in level if isinstance(value, str)))
            containers = [value for value in level if isinstance(value, dict | list | tuple)]
            self._tree_budget.consume(0, sum(map(len, containers)))
            level = [part for v in containers for part in ([*v, *v.values()] if isinstance(v, dict) else v)]
            if not level:
                return
        raise ReadError(parser.TOO_DEEP_MESSAGE)

    def _convert(self, tree: Any, expected: ExpectedType, location: Location, base: Path | None) -> Any:
        if isinstance(tree, UnquotedScalar):
            return convert_scalar(tree, expected)
        if isinstance(tree, list | tuple):
            return [
                self._convert(item, expected.get_child(i), (*location, i), base)
                for i, item in enumerate(tree)
            ]
        if not isinstance(tree, dict):
            return tree
        if not all(isinstance(key, str) for key in tree):
            self._problems.append((location, "every key must be text"))
            return tree
        if expected.model is Graph:
            # As in other YAML formats, x- keys are ignored so that they can define anchors.
            tree = {
                key: value for key, value in tree.items() if not key.startswith("x-") and key != "$schema"
            }
        mapping = {
            key: self._convert_field(key, value, expected, location, base) for key, value in tree.items()
        }
        if expected.model is FileText and list(mapping) == ["file"] and isinstance(mapping["file"], str):
            return self._read_text_file(mapping["file"], location, base)
        if expected.model is Node and "graph" in mapping:
            self._inline_child(mapping, tree, (*location, "graph"), base)
        return mapping

    def _convert_field(
        self, key: str, tree: Any, parent_type: ExpectedType, location: Location, base: Path | None
    ) -> Any:
        if parent_type.model is Graph and key == "inputs" and isinstance(tree, dict):
            return {name: {} if schema == "" else convert_schema(schema) for name, schema in tree.items()}
        if parent_type.model is Node and key == "schema":
            return convert_schema(tree)
        if parent_type.model is Node and key == "for_each" and isinstance(tree, list):
            return convert_data(tree)
        return self._convert(tree, parent_type.get_child(key), (*location, key), base)

    def _inline_child(
        self, node: dict[str, Any], tree: dict[str, Any], location: Location, base: Path | None
    ) -> None:
        if isinstance(name := node["graph"], str):
            try:
                path = self._resolve_path(base, name)
                if os.path.realpath(path) in self._include_stack:
                    raise ReadError(f"{name!r} includes itself")
                if len(self._include_stack) > MAX_GRAPH_DEPTH:
                    raise ReadError(f"child graphs may be nested at most {MAX_GRAPH_DEPTH} levels deep")
            except ReadError as error:
                self._problems.append((location, error.message))
                return
            node["graph"] = self.load_file(path, location)
        if isinstance(node["graph"], dict) and isinstance(tree.get("inputs"), dict):
            node["inputs"] = convert_data(tree["inputs"], {"properties": node["graph"].get("inputs")})

    def _read_text_file(self, name: str, location: Location, base: Path | None) -> Any:
        try:
            return self._read_file(self._resolve_path(base, name)).decode("utf-8-sig")
        except ReadError as error:
            self._problems.append((location, error.message))
        except UnicodeDecodeError:
            self._problems.append((location, f"{name!r} is not UTF-8 text; save it as UTF-8"))
        return {"file": name}

    def _resolve_path(self, base: Path | None, name: str) -> Path:
        if base is None:
            raise ReadError(f"there is no base directory to read {name!r} from; provide its content inline")
        if not name.isprintable() or "{{" in name:
            raise ReadError(f"{name!r} must be a file's path, and cannot be a template")
        return base / name

    def _read_file(self, path: Path) -> bytes:
        try:
            real_path = Path(os.path.realpath(path)) if self._root_directory else path
            if self._root_directory and not real_path.is_relative_to(self._root_directory):
                raise ReadError(f"{str(path)!r} is outside {str(self._root_directory)!r}")
            if not stat.S_ISREG(real_path.stat().st_mode):
                raise ReadError(f"{str(path)!r} is not a file")
            with real_path.open("rb") as file:
                data = file.read(MAX_GRAPH_BYTES + 1)
        except (OSError, ValueError) as error:
            raise ReadError(f"cannot read {str(path)!r}: {getattr(error, 'strerror', error)}") from None
        self._bytes_read += len(data)
        if self._bytes_read > MAX_GRAPH_BYTES:
            raise ReadError(parser.TOO_LARGE_MESSAGE)
        return data

    def _find_source_root(self, location: Location) -> Location | None:
        prefixes = (location[:length] for length in range(max(len(location) - 1, 0), -1, -1))
        return next((prefix for prefix in prefixes if prefix in self._sources), None)

    def _get_file_and_line(self, problem: Problem) -> tuple[str, int]:
        if (root := self._find_source_root(problem[0])) is None:
            return "", 0
        if root not in self._trees:
            try:
                self._trees[root] = parser.parse_yaml_tree(self._sources[root].data, SizeBudget())
            except ReadError:  # JSON that is not valid YAML is rare, and gets no line numbers.
                self._trees[root] = None
        line = parser.find_line_number(self._trees[root], problem[0][len(root) :])
        return str(self._sources[root].path), line

    def _format_location(self, location: Location) -> str:
        if (root := self._find_source_root(location)) is None:
            return format_key_path(location)
        file, line = self._get_file_and_line((location, ""))
        return f"{file}:{line}: {format_key_path(location[len(root) :])}"

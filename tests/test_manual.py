"""The links, anchors, source paths and Python symbols in the manual refer to things that exist."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
LAYERS = ("activities", "adapters", "contracts", "hosts", "workflows")
SOURCE_DIRECTORIES = (*LAYERS, ".ci", "benchmarks", "deploy", "docs", "examples", "tests")

CODE_BLOCK_PATTERN = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
CODE_SPAN_PATTERN = re.compile(r"`([^`]+)`")
SOURCE_PATH_PATTERN = re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, SOURCE_DIRECTORIES))})/[\w./-]*")
EXAMPLE_PROJECT_PATHS = {"tests/api", "tests/jobs", "tests/test_parse.py"}
# In architecture.md: an environment variable, the root package, and the stored names of two activities.
NON_SYMBOLS = {"SEALRUN_HOME", "sealrun", "open", "propose", "intent", "landlock", "namespaces"}


def read_prose(page: Path) -> str:
    return CODE_BLOCK_PATTERN.sub("", page.read_text())


def list_anchors(page: Path) -> list[str]:
    """Return the anchor that GitHub generates for each heading of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_broken_links(page: Path) -> list[str]:
    broken_links = []
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", CODE_SPAN_PATTERN.sub("", read_prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


def iterate_definitions(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[str]:
    """Yield the functions, classes and variables in `scope`. A member is yielded as `Class.member`."""
    for statement in scope.body:
        match statement:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                yield prefix + name
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                yield prefix + name
            case ast.ClassDef(name):
                yield prefix + name
                yield from iterate_definitions(statement, f"{name}.")


@cache
def list_definitions(source_path: Path) -> set[str]:
    """Return the names defined in a module or package, each member both with and without its class."""
    modules = source_path.rglob("*.py") if source_path.is_dir() else [source_path]
    names = {name for module in modules for name in iterate_definitions(ast.parse(module.read_text()))}
    return names | {name.rpartition(".")[2] for name in names}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    assert find_broken_links(ROOT / page) == []


def test_missing_file_and_anchor_are_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The worker's `file`\n```sh\n# comment\n```\n"
        "[a](#the-workers-file) [b](page.md#comment) [c](missing.md) [d](https://example.com/#anchor)\n"
    )

    assert find_broken_links(page) == ["page.md#comment", "missing.md"]


@pytest.mark.parametrize("page", PAGES)
def test_source_paths_exist(page):
    paths = set(SOURCE_PATH_PATTERN.findall((ROOT / page).read_text())) - EXAMPLE_PROJECT_PATHS

    assert [path for path in paths if not any(ROOT.glob(path.replace("NAME", "*")))] == []


def test_architecture_symbols_are_defined():
    spans = CODE_SPAN_PATTERN.findall(read_prose(ROOT / "docs/architecture.md"))
    symbols = {span for span in spans if re.fullmatch(r"(?!.*\.(py|toml)$)[A-Za-z_][\w.]*", span)}
    definitions = set().union(*(list_definitions(ROOT / layer) for layer in LAYERS))

    assert "AttemptExecutor.run" in symbols
    assert symbols - NON_SYMBOLS - definitions == set()


def test_architecture_symbols_are_in_the_named_modules():
    locations = re.findall(r"`([\w.]+)`\s+in\s+`([\w/]+\.py)`", read_prose(ROOT / "docs/architecture.md"))

    assert locations
    assert [(symbol, path) for symbol, path in locations if symbol not in list_definitions(ROOT / path)] == []

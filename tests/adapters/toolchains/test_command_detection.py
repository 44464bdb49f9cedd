"""The test command that each kind of project declares."""

import json
import os
import shutil
import subprocess

import pytest

from sealrun.adapters.toolchains.command_detection import detect_test_commands

PYTEST_SETTINGS = "[tool.pytest.ini_options]\n"
UV_DEV_GROUP = '[dependency-groups]\ndev = [{include-group = "t"}]\nt = ["pytest>=8"]\n'
NPM_PLACEHOLDER = 'echo "Error: no test specified" && exit 1'
TOX_MATRIX = "[tox]\nenvlist = py311, py312, lint\n[testenv]\ncommands = pytest\n"
CMAKE_PROJECT = """cmake_minimum_required(VERSION 3.20)
project(sample NONE)
option(EXTRA "Registers the test" OFF)
enable_testing()
if(EXTRA)
  add_test(NAME fixed COMMAND grep -q fixed ${CMAKE_SOURCE_DIR}/a.txt)
endif()
"""


def build_package(test=None, scripts=None, **keys):
    return json.dumps({"scripts": ({"test": test} if test else {}) | (scripts or {}), **keys})


def list_commands(workspace, search_path=None):
    return [detected.command for detected in detect_test_commands(workspace, search_path)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"uv.lock": "", "pyproject.toml": UV_DEV_GROUP, "tox.ini": TOX_MATRIX}, "uv run pytest"),
        ({"uv.lock": "", "pyproject.toml": '[dependency-groups]\nt = ["pytest"]'}, "uv run --group t pytest"),
        (
            {"uv.lock": "", "pyproject.toml": '[project.optional-dependencies]\ntest = ["pytest"]'},
            "uv run --extra test pytest",
        ),
        ({"uv.lock": "", "pyproject.toml": PYTEST_SETTINGS}, "uv run --with pytest pytest"),
        ({"pyproject.toml": '[tool.poetry.group.dev.dependencies]\npytest = "^8"'}, "poetry run pytest"),
        ({"pyproject.toml": PYTEST_SETTINGS, ".venv/bin/pytest": ""}, ".venv/bin/python -m pytest"),
        ({"tox.ini": TOX_MATRIX}, "tox -e py"),
        ({"tox.ini": TOX_MATRIX, ".tox/py39/x": "", ".tox/py311/x": ""}, "tox -e py311"),
        ({"tox.ini": "[tox]\nenvlist = a, b\n[testenv:a]\ncommands = true\n"}, "tox"),
        ({"tox.ini": "[pytest]\n"}, "pytest"),
        ({"setup.py": "", "tests/test_a.py": ""}, "pytest"),
        ({"package.json": "\ufeff" + build_package("node --test")}, "npm test"),
        ({"package.json": build_package("jest"), "yarn.lock": ""}, "yarn test"),
        ({"package.json": build_package("jest", packageManager="pnpm@10.0.0"), "yarn.lock": ""}, "pnpm test"),
        ({"package.json": build_package("vitest")}, "CI=true npm test"),
        ({"package.json": build_package("vitest --watch")}, "npm test -- --run"),
        ({"package.json": build_package("mocha -w", {"test:ci": "mocha"})}, "npm run test:ci"),
        (
            {
                "package.json": build_package(NPM_PLACEHOLDER, workspaces=["p/*"]),
                "p/a/package.json": build_package("jest"),
            },
            "npm test --workspaces --if-present",
        ),
        (
            {
                "package.json": "{}",
                "pnpm-workspace.yaml": "packages: ['p/**']",
                "p/a/package.json": build_package("vitest run"),
                "p/a/node_modules/x/package.json": build_package(NPM_PLACEHOLDER),
            },
            "pnpm --recursive test",
        ),
        (
            {
                "package.json": build_package(workspaces=["p/*"]),
                "p/a; b/package.json": build_package("jest"),
                "p/c/package.json": build_package(NPM_PLACEHOLDER),
            },
            "(cd './p/a; b' && npm test)",
        ),
        ({"Cargo.toml": "[package]", "package.json": build_package(NPM_PLACEHOLDER)}, "cargo test"),
        ({"Cargo.toml": '[workspace]\nmembers = ["a"]'}, "cargo test --workspace"),
        ({"go.mod": "", "Makefile": "test:\n"}, "go test ./..."),
        ({"go.work": "go 1.22\nuse (\n\t.\n\t./b // tools\n)\n"}, "go test ./... ./b/..."),
        ({"Makefile": ".PHONY: test check\ntest: all\ncheck: test\n"}, "make test"),
        ({"Makefile": "test: test.o\ncheck: test\n\t./test\n"}, "make check"),
        ({"Makefile": "test:\n", "go.mod": "", "Cargo.toml": ""}, "make test"),
        ({"pom.xml": ""}, "mvn --batch-mode test"),
        ({"pom.xml": "", "mvnw": ""}, "sh ./mvnw --batch-mode test"),
        ({"build.gradle.kts": ""}, "gradle --no-daemon test"),
    ],
)
def test_declared_command_is_detected(project, files, expected):
    project.write(files)

    assert list_commands(project.path) == [expected]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pnpm-lock.yaml": "", "pkg/a/package.json": build_package("jest")}, "pnpm test"),
        (
            {
                "uv.lock": "",
                "pyproject.toml": UV_DEV_GROUP + '[tool.uv.workspace]\nmembers = ["pkg/*"]',
                "pkg/a/pyproject.toml": "",
                "pkg/a/tests/test_a.py": "",
            },
            "uv run --all-packages pytest",
        ),
        ({".venv/bin/pytest": "", "pkg/a/pytest.ini": ""}, "../../.venv/bin/python -m pytest"),
        ({"go.mod": "", "pkg/a/a.go": ""}, "go test ./..."),
        (
            {"pom.xml": "<module>pkg/a</module>", "pkg/a/pom.xml": ""},
            "mvn --batch-mode test --file ../../pom.xml --projects pkg/a --also-make",
        ),
        ({"gradlew": "", "pkg/a/build.gradle": ""}, "sh ../../gradlew --no-daemon test"),
    ],
)
def test_subdirectory_uses_manifests_at_repository_root(project, files, expected):
    project.write(files)

    assert list_commands(project.path / "pkg/a") == [expected]


@pytest.mark.parametrize(
    "files",
    [
        {"package.json": build_package(NPM_PLACEHOLDER)},
        {"package.json": build_package("npm run unit", {"unit": "jest --watchAll"})},
        {"package.json": "[", "pyproject.toml": "= ", "tox.ini": "x"},
        {"package.json": '{"scripts": {"test": 1}, "workspaces": 2}', "pyproject.toml": "tool = 1"},
        {"Makefile": "test := 1\nall:\n\techo test: done\n# check:\n"},
        {"CMakeLists.txt": "project(x)\n# enable_testing()\n"},
        {"../go.mod": "", "a.go": ""},
    ],
)
def test_project_without_usable_declaration_has_no_command(project, files):
    project.write(files)

    assert list_commands(project.path) == []


def test_two_languages_are_ambiguous(project):
    project.write({"go.mod": "", "package.json": build_package("jest")})

    assert list_commands(project.path) == ["npm test", "go test ./..."]


def test_installed_tool_is_preferred_within_language(project):
    project.write({"tox.ini": TOX_MATRIX + "[pytest]\n"})
    (project.outside / "pytest").touch(mode=0o755)

    assert list_commands(project.path, str(project.outside)) == ["pytest"]


def test_fifo_at_manifest_path_does_not_block(project):
    os.mkfifo(project.path / "tox.ini")

    assert list_commands(project.path) == []


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_command_works_with_and_without_build_output(project):
    def run_shell(command):
        return subprocess.run(command, shell=True, cwd=project.path, capture_output=True, text=True)

    project.write({"CMakeLists.txt": CMAKE_PROJECT, "a.txt": "fixed\n"})
    project.commit()
    without_tests = run_shell(*list_commands(project.path))
    assert without_tests.returncode and "No tests were found" in without_tests.stderr
    assert project.git("status", "--porcelain") == ""

    project.write({".gitignore": "out/\n"})
    assert run_shell("cmake -S . -B 'out/my build' -DEXTRA=ON").returncode == 0
    [command] = list_commands(project.path)
    assert "-B 'out/my build'" in command and run_shell(command).returncode == 0
    shutil.rmtree(project.path / "out")
    assert run_shell(command).returncode == 0
    project.write({"a.txt": "broken\n"})
    assert run_shell(command).returncode

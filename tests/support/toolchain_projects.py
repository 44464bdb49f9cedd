"""A small project for each toolchain, as data. `toolchain_workspaces` builds them.

Every project has one source file that contains `INITIAL_VALUE`. Its tests print `value=N` and pass if N is
below 5000, so the output proves which version of the source ran. `module_count` adds further source files.
"""

import gzip
import io
import json
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

INITIAL_VALUE = 1000
DEBIAN_MAVEN_REPOSITORY = "/usr/share/maven-repo"
EXTRA_WHEEL = "vendor/extra-1.0-py3-none-any.whl"
EXTRA_TARBALL = "vendor/extra-1.0.0.tgz"

Files = dict[str, str | bytes]


@dataclass(frozen=True)
class ToolchainProject:
    name: str
    executables: tuple[str, ...]
    create_files: Callable[[int], Files]
    """Maps `module_count` to the tracked files."""
    value_path: str
    test_command: str
    install_command: str | None = None
    """What a fresh clone needs before `test_command` works."""
    bootstrap_command: str | None = None
    """Runs before the first commit, to write lock files and fill HOME. $TOOLCHAINS is the installation."""
    home_files: Mapping[str, str] = field(default_factory=dict)
    has_active_venv: bool = False


def create_wheel(name: str, source: str) -> bytes:
    metadata = f"{name}-1.0.dist-info"
    members = {
        f"{name}.py": source,
        f"{metadata}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{metadata}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members[f"{metadata}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{metadata}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in members.items():
            archive.writestr(path, text)
    return buffer.getvalue()


def create_npm_tarball(name: str, source: str, padding_file_count: int = 0) -> bytes:
    members = {"package.json": json.dumps({"name": name, "version": "1.0.0"}), "index.js": source}
    members |= {f"lib/{i // 10}/{i}.js": f"exports.id = {i};\n" * 50 for i in range(padding_file_count)}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, text in members.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(buffer.getvalue(), mtime=0)


def _repeat_template(template: str, count: int, placeholder: str = "@") -> str:
    return "".join(template.replace(placeholder, str(index)) for index in range(count))


def _create_modules(path_template: str, template: str, module_count: int) -> Files:
    """Return `module_count` files, replacing `@` in both templates with the module's index."""
    return {path_template.replace("@", str(i)): template.replace("@", str(i)) for i in range(module_count)}


_COPY_WHEELS = 'cp -R "$TOOLCHAINS/wheels" wheels'
_PYTEST_SETTINGS = '[tool.pytest.ini_options]\naddopts = "-s"\ntestpaths = ["tests"]\n'
_UV_SETTINGS = '[dependency-groups]\ndev = ["pytest"]\n[tool.uv]\nno-index = true\nfind-links = ["wheels"]\n'


def _create_python_files(module_count: int, pyproject: str) -> Files:
    functions = _repeat_template("def scale_#(items):\n    return [item * # for item in items]\n", 20, "#")
    module_test = (
        "from sample import module_@\n\ndef test_scale():\n    assert module_@.scale_2([@]) == [2 * @]\n"
    )
    return {
        ".gitignore": ".venv/\n.tox/\n__pycache__/\n*.egg-info/\n/build/\n_version.py\n*.mo\n",
        "pyproject.toml": pyproject,
        "src/sample/__init__.py": "",
        "src/sample/value.py": f"VALUE = {INITIAL_VALUE}\n",
        "tests/test_value.py": (
            "import unittest\nfrom sample.value import VALUE\n\n"
            "class ValueTest(unittest.TestCase):\n"
            "    def test_value(self):\n        print(f'value={VALUE}')\n"
            "        self.assertLess(VALUE, 5000)\n"
        ),
        EXTRA_WHEEL: create_wheel("extra", "VALUE = 2000\n"),
        **_create_modules("src/sample/module_@.py", functions, module_count),
        **_create_modules("tests/test_module_@.py", module_test, module_count),
    }


def _format_pyproject(requirements: list[str], backend: str, version: str = 'version = "1.0"') -> str:
    return (
        f'[project]\nname = "sample"\n{version}\nrequires-python = ">=3.11"\ndependencies = []\n'
        f'[build-system]\nrequires = {json.dumps(requirements)}\nbuild-backend = "{backend}"\n'
        + _PYTEST_SETTINGS
    )


def _create_uv_files(module_count: int) -> Files:
    return _create_python_files(module_count, _format_pyproject(["uv_build"], "uv_build") + _UV_SETTINGS)


def _create_hatchling_files(module_count: int) -> Files:
    pyproject = _format_pyproject(["hatchling", "hatch-vcs"], "hatchling.build", 'dynamic = ["version"]')
    pyproject += (
        '[tool.hatch]\nversion.source = "vcs"\nversion.fallback-version = "1.0"\n'
        f'build.hooks.vcs.version-file = "src/sample/_version.py"\n{_UV_SETTINGS}'
    )
    generated_import = {"src/sample/__init__.py": "from sample._version import __version__\n"}
    return _create_python_files(module_count, pyproject) | generated_import


def _create_poetry_files(module_count: int) -> Files:
    pyproject = _format_pyproject(["poetry-core"], "poetry.core.masonry.api")
    return _create_python_files(module_count, pyproject)


def _create_tox_files(module_count: int) -> Files:
    pyproject = _format_pyproject(["setuptools"], "setuptools.build_meta")
    variables = "set_env =\n  PIP_NO_INDEX = 1\n  PIP_FIND_LINKS = {tox_root}/wheels\n"
    return _create_python_files(module_count, pyproject) | {
        "tox.ini": (
            f"[tox]\nenv_list = py\n[testenv]\npackage = wheel\nwheel_build_env = .pkg\n{variables}"
            f"commands = python -m unittest discover -s tests\n[testenv:.pkg]\n{variables}"
        )
    }


def _create_venv_files(module_count: int) -> Files:
    pyproject = _format_pyproject(["setuptools"], "setuptools.build_meta")
    return _create_python_files(module_count, pyproject) | {
        "requirements.txt": "--no-index\n--find-links wheels\npytest\n-e .\n",
        "locale/de/LC_MESSAGES/sample.po": 'msgid "yes"\nmsgstr "ja"\n',
        "tests/test_translation.py": (
            "import gettext\nimport pytest\n\n"
            "@pytest.mark.skipif(not gettext.find('sample', 'locale', ['de']), reason='not compiled')\n"
            "def test_translation():\n"
            "    assert gettext.translation('sample', 'locale', ['de']).gettext('yes') == 'ja'\n"
        ),
    }


def _create_node_files(module_count: int) -> Files:
    """Return an npm or yarn workspace, whose tests import `packages/value` through a node_modules link."""
    manifest = {
        "name": "sample",
        "private": True,
        "workspaces": ["packages/*"],
        "scripts": {"test": "node --test test/sample.test.js"},
        "dependencies": {"limit": "file:vendor/limit-1.0.0.tgz"},
    }
    module_test = "test('module @', () => assert.equal(require('value/module_@').scale(2), 2 * @));\n"
    return {
        ".gitignore": "node_modules/\n",
        "package.json": json.dumps(manifest, indent=2) + "\n",
        "packages/value/package.json": json.dumps({"name": "value", "version": "1.0.0"}),
        "packages/value/index.js": f"exports.value = {INITIAL_VALUE};\n",
        "test/sample.test.js": (
            "const assert = require('node:assert');\nconst test = require('node:test');\n"
            "const { value } = require('value');\nconst { limit } = require('limit');\n"
            "test('value', () => { console.log(`value=${value}`); assert.ok(value < limit); });\n"
            + _repeat_template(module_test, module_count)
        ),
        "vendor/limit-1.0.0.tgz": create_npm_tarball("limit", "exports.limit = 5000;\n", 100 * module_count),
        EXTRA_TARBALL: create_npm_tarball("extra", "exports.value = 2000;\n"),
        **_create_modules("packages/value/module_@.js", "exports.scale = (n) => n * @;\n", module_count),
    }


def _create_pnpm_files(module_count: int) -> Files:
    manifest = {
        "name": "sample",
        "private": True,
        "type": "module",
        "scripts": {"test": "vitest run"},
        "devDependencies": {"vite": "6.4.1", "vitest": "3.2.4"},
    }
    module_test = (
        "import { scale as scale@ } from 'value/module_@.ts';\n"
        "test('module @', () => expect(scale@(2)).toBe(2 * @));\n"
    )
    module = "export const scale = (n: number): number => n * @;\n"
    return {
        ".gitignore": "node_modules/\n",
        "package.json": json.dumps(manifest),
        "pnpm-workspace.yaml": "packages: ['packages/*']\nignoredBuiltDependencies: [esbuild]\n",
        # Vite bundles this file into node_modules/.vite-temp. The tests need its `globals`.
        "vitest.config.ts": (
            "import { defineConfig } from 'vitest/config';\n"
            "export default defineConfig({ test: { globals: true } });\n"
        ),
        "packages/value/package.json": json.dumps({"name": "value", "type": "module", "main": "index.ts"}),
        "packages/value/index.ts": f"export const value: number = {INITIAL_VALUE};\n",
        "packages/app/package.json": json.dumps({"name": "app", "dependencies": {"value": "workspace:*"}}),
        "packages/app/value.test.ts": (
            "import { value } from 'value';\n"
            "test('value', () => { console.log(`value=${value}`); expect(value).toBeLessThan(5000); });\n"
            + _repeat_template(module_test, module_count)
        ),
        **_create_modules("packages/value/module_@.ts", module, module_count),
    }


def _create_cargo_files(module_count: int) -> Files:
    function = (
        "pub fn count_#(text: &str) -> usize {\n"
        "    let mut counts = std::collections::BTreeMap::new();\n"
        "    for word in text.split_whitespace() { *counts.entry((word, [0u8; #])).or_insert(0) += 1; }\n"
        "    counts.len()\n}\n"
    )
    package = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false\n'
    return {
        ".gitignore": "/target/\n",
        "Cargo.toml": package.format("sample") + '[dependencies]\nwords = { path = "words" }\n',
        "src/lib.rs": (
            "pub mod value;\n#[test]\nfn test_value() {\n"
            '    println!("value={}", value::get_value());\n'
            '    assert!(value::get_value() < 5000 && words::module_0::count_1("a b a") == 2);\n}\n'
        ),
        "src/value.rs": f"pub fn get_value() -> u32 {{ {INITIAL_VALUE} }}\n",
        "words/Cargo.toml": package.format("words"),
        "words/src/lib.rs": _repeat_template("pub mod module_@;\n", module_count),
        **_create_modules("words/src/module_@.rs", _repeat_template(function, 10, "#"), module_count),
    }


def _create_go_files(module_count: int) -> Files:
    function = "func Join#(words []string) string { sort.Strings(words); return fmt.Sprint(#, words) }\n"
    module = 'package module@\nimport ("fmt"; "sort")\n' + _repeat_template(function, 20, "#")
    return {
        "go.mod": "module example.invalid/sample\n\ngo 1.22\n",
        "value.go": f"package sample\nfunc GetValue() int {{ return {INITIAL_VALUE} }}\n",
        "value_test.go": (
            'package sample\nimport "testing"\n'
            + _repeat_template('import _ "example.invalid/sample/module@"\n', module_count)
            + 'func TestValue(t *testing.T) {\n\tt.Logf("value=%d", GetValue())\n'
            "\tif GetValue() >= 5000 { t.Fail() }\n}\n"
        ),
        **_create_modules("module@/module.go", module, module_count),
    }


def _create_c_files(module_count: int) -> Files:
    function = (
        "int sum_@_#(const char *text) {\n  int sum = 0;\n"
        "  for (size_t i = 0; i < strlen(text); i++) sum += atoi(text + i) * (# + 1) % (@ + 7);\n"
        "  return sum;\n}\n"
    )
    module = "#include <stdlib.h>\n#include <string.h>\n" + _repeat_template(function, 20, "#")
    return {
        "value.c": f"int get_value(void) {{ return {INITIAL_VALUE}; }}\n",
        "test_value.c": (
            "#include <stdio.h>\nint get_value(void);\n"
            'int main(void) { printf("value=%d\\n", get_value()); return get_value() >= 5000; }\n'
        ),
        **_create_modules("module_@.c", module, module_count),
    }


def _create_make_files(module_count: int) -> Files:
    objects = _repeat_template(" module_@.o", module_count)
    return _create_c_files(module_count) | {
        ".gitignore": "*.o\n/test_value\n",
        "Makefile": f"test: test_value\n\t./test_value\ntest_value: test_value.o value.o{objects}\n",
    }


def _create_cmake_files(module_count: int) -> Files:
    return _create_c_files(module_count) | {
        ".gitignore": "/build/\n",
        "CMakeLists.txt": (
            "cmake_minimum_required(VERSION 3.20)\nproject(sample C)\nadd_compile_options(-O2)\n"
            f"add_library(sample value.c{_repeat_template(' module_@.c', module_count)})\n"
            "add_executable(test_value test_value.c)\ntarget_link_libraries(test_value sample)\n"
            "enable_testing()\nadd_test(NAME value COMMAND test_value)\n"
        ),
    }


def _create_java_files(module_count: int) -> Files:
    method = '  static String join#(java.util.List<String> words) { return # + String.join(",", words); }\n'
    module = f"class Module@ {{\n{_repeat_template(method, 20, '#')}}}\n"
    return {
        "src/main/java/Value.java": f"class Value {{ static int get() {{ return {INITIAL_VALUE}; }} }}\n",
        "src/test/java/ValueTest.java": (
            "import java.nio.file.*;\npublic class ValueTest {\n"
            "  @org.junit.Test public void testValue() throws Exception {\n"
            '    Path path = Files.createTempFile("value", ".txt");\n'
            '    System.out.println(Files.readString(Files.writeString(path, "value=" + Value.get())));\n'
            "    Files.delete(path);\n    org.junit.Assert.assertTrue(Value.get() < 5000);\n  }\n}\n"
        ),
        **_create_modules("src/main/java/Module@.java", module, module_count),
    }


def _create_maven_files(module_count: int) -> Files:
    plugins = "".join(
        f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>\n"
        for name, version in {"resources": "3.3.0", "compiler": "3.10.1", "surefire": "2.22.3"}.items()
    )
    return _create_java_files(module_count) | {
        ".gitignore": "/target/\n",
        "pom.xml": (
            "<project><modelVersion>4.0.0</modelVersion>\n"
            "<groupId>invalid.example</groupId><artifactId>sample</artifactId><version>1.0</version>\n"
            "<properties><maven.compiler.source>11</maven.compiler.source>\n"
            # A JVM that this version of Surefire forks takes 10 s to exit.
            "<maven.compiler.target>11</maven.compiler.target><forkCount>0</forkCount></properties>\n"
            "<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>\n"
            "<version>4.x</version><scope>test</scope></dependency></dependencies>\n"
            f"<build><plugins>\n{plugins}</plugins></build></project>\n"
        ),
        ".mvn/maven.config": "--settings\n.mvn/settings.xml\n--batch-mode\n--no-transfer-progress\n",
        ".mvn/settings.xml": (
            "<settings><mirrors><mirror><id>debian</id><mirrorOf>*</mirrorOf>\n"
            f"<url>file://{DEBIAN_MAVEN_REPOSITORY}</url></mirror></mirrors></settings>\n"
        ),
        ".mvn/jvm.config": "-XX:TieredStopAtLevel=1\n",
    }


def _create_gradle_files(module_count: int) -> Files:
    return _create_java_files(module_count) | {
        ".gitignore": "/build/\n/.gradle/\n",
        "settings.gradle": "rootProject.name = 'sample'\n",
        "gradle.properties": "org.gradle.daemon=false\norg.gradle.jvmargs=-XX:TieredStopAtLevel=1\n",
        "build.gradle": (
            "plugins { id 'java' }\n"
            f"repositories {{ maven {{ url = 'file://{DEBIAN_MAVEN_REPOSITORY}' }} }}\n"
            "dependencies { testImplementation 'junit:junit:4.x' }\n"
            "test { testLogging.showStandardStreams = true; outputs.upToDateWhen { false } }\n"
        ),
    }


def _create_pre_commit_files(module_count: int) -> Files:
    return {
        "value.txt": f"value={INITIAL_VALUE}\n",
        **_create_modules("notes/@.txt", "Note @\n", module_count),
    }


_HOOK_REPOSITORY = {
    "hooks/.pre-commit-hooks.yaml": (
        "- {id: lint, name: lint, entry: lint-text, language: python, files: '[.]txt$', verbose: true}\n"
    ),
    "hooks/pyproject.toml": '[project]\nname = "lint"\nversion = "1.0"\nscripts.lint-text = "lint:main"\n',
    "hooks/lint.py": (
        "import sys\n\ndef main():\n    failed = False\n    for path in sys.argv[1:]:\n"
        "        for line in open(path).read().splitlines():\n"
        "            if line.startswith('value='):\n"
        "                print(line)\n                failed |= int(line[6:]) >= 5000\n"
        "            if line != line.rstrip():\n"
        "                print(f'{path}: trailing whitespace')\n                failed = True\n"
        "    return int(failed)\n"
    ),
}
_INSTALL_HOOKS = """
(cd ~/hooks && git init -q && git add -A && git commit -qm Hooks && git tag v1)
echo "repos: [{repo: '$HOME/hooks', rev: v1, hooks: [{id: lint}]}]" > .pre-commit-config.yaml
PIP_NO_INDEX=1 PIP_FIND_LINKS="$TOOLCHAINS/wheels" pre-commit install-hooks
"""
_COPY_PNPM_STORE = """
mkdir -p ~/.local/share/pnpm ~/.cache
cp -R "$TOOLCHAINS/pnpm/store" ~/.local/share/pnpm/store
cp -R "$TOOLCHAINS/pnpm/cache" ~/.cache/pnpm
cp "$TOOLCHAINS/pnpm/project/pnpm-lock.yaml" .
pnpm install --offline --no-frozen-lockfile
"""
_NPM_SETTINGS = {".npmrc": "audit=false\nfund=false\nupdate-notifier=false\n"}
_PYTHON_VALUE = "src/sample/value.py"
_NODE_VALUE = "packages/value/index.js"
_JAVA_VALUE = "src/main/java/Value.java"

_PROJECT_LIST = (
    ToolchainProject(
        "uv",
        ("uv",),
        _create_uv_files,
        _PYTHON_VALUE,
        "uv run pytest",
        bootstrap_command=f"{_COPY_WHEELS}; uv lock",
    ),
    ToolchainProject(
        "hatchling",
        ("uv",),
        _create_hatchling_files,
        _PYTHON_VALUE,
        "uv run pytest",
        bootstrap_command=f"{_COPY_WHEELS}; uv lock",
    ),
    ToolchainProject(
        "poetry",
        ("poetry",),
        _create_poetry_files,
        _PYTHON_VALUE,
        "poetry run python -m unittest discover -s tests",
        install_command="poetry install",
        bootstrap_command="poetry lock",
    ),
    ToolchainProject(
        "tox", ("tox",), _create_tox_files, _PYTHON_VALUE, "tox", bootstrap_command=_COPY_WHEELS
    ),
    ToolchainProject(
        "venv",
        ("msgfmt",),
        _create_venv_files,
        _PYTHON_VALUE,
        "pytest",
        install_command=(
            "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt"
            " && cd locale/de/LC_MESSAGES && msgfmt -o sample.mo sample.po"
        ),
        bootstrap_command=_COPY_WHEELS,
        home_files={".config/pip/pip.conf": "[global]\ndisable-pip-version-check = true\n"},
        has_active_venv=True,
    ),
    ToolchainProject(
        "npm",
        ("node", "npm"),
        _create_node_files,
        _NODE_VALUE,
        "npm test",
        install_command="npm ci",
        bootstrap_command="npm install --package-lock-only",
        home_files=_NPM_SETTINGS,
    ),
    ToolchainProject(
        "pnpm",
        ("node", "pnpm"),
        _create_pnpm_files,
        "packages/value/index.ts",
        "pnpm test",
        install_command="pnpm install --offline --frozen-lockfile",
        bootstrap_command=_COPY_PNPM_STORE,
        home_files=_NPM_SETTINGS,
    ),
    ToolchainProject(
        "yarn",
        ("node", "yarn"),
        _create_node_files,
        _NODE_VALUE,
        "yarn test",
        install_command="yarn install --offline --frozen-lockfile",
        bootstrap_command="yarn install --offline",
        home_files={".yarnrc": "disable-self-update-check true\n"},
    ),
    ToolchainProject(
        "cargo",
        ("cargo", "cc"),
        _create_cargo_files,
        "src/value.rs",
        "cargo test -- --nocapture",
        bootstrap_command="cargo generate-lockfile --offline",
    ),
    # Telemetry would start a background process that writes to HOME after the command has exited.
    ToolchainProject(
        "go",
        ("go",),
        _create_go_files,
        "value.go",
        "go test -v ./...",
        home_files={".config/go/telemetry/mode": "off"},
    ),
    ToolchainProject("make", ("make", "cc"), _create_make_files, "value.c", "make test"),
    ToolchainProject(
        "cmake",
        ("cmake", "ctest", "ninja", "cc"),
        _create_cmake_files,
        "value.c",
        "cmake -S . -B build -G Ninja && cmake --build build && ctest --test-dir build --verbose",
    ),
    ToolchainProject("maven", ("mvn", "javac"), _create_maven_files, _JAVA_VALUE, "mvn test"),
    # Java reads `user.home` from the password database, not from HOME.
    ToolchainProject(
        "gradle",
        ("gradle", "javac"),
        _create_gradle_files,
        _JAVA_VALUE,
        'gradle --gradle-user-home "${GRADLE_USER_HOME:-$HOME/.gradle}" test',
    ),
    ToolchainProject(
        "pre-commit",
        ("pre-commit",),
        _create_pre_commit_files,
        "value.txt",
        "pre-commit run --all-files",
        bootstrap_command=_INSTALL_HOOKS,
        home_files=_HOOK_REPOSITORY,
    ),
)
PROJECTS = {project.name: project for project in _PROJECT_LIST}

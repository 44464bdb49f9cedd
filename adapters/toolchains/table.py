"""The toolchain table: each toolchain's files, caches, variables and errors. `model.py` has the fields."""

from dataclasses import replace

from sealrun.adapters.toolchains import command_detectors
from sealrun.adapters.toolchains.maven_settings import find_local_repository
from sealrun.adapters.toolchains.model import ErrorPattern, Installer, ToolCache, Toolchain

USER_CACHE = ToolCache("cache", "XDG_CACHE_HOME", ".cache", is_general=True, has_absolute_paths=True)
ACTIVE_ENVIRONMENT = ToolCache("venv", "VIRTUAL_ENV", None, copied_entries=("*",), has_absolute_paths=True)
CONDA_ENVIRONMENT = ToolCache("conda", "CONDA_PREFIX", None)

GENERAL = Toolchain(
    None,
    manifests=(".pre-commit-config.yaml",),
    dependencies=("vendor",),
    build_output=("build", "_build", "build-*", "build_*", "dist", "out", "bin", "obj", "lib", "target"),
    generated=("*.mo", "*.gmo", "*.qm"),
    build_markers=("CACHEDIR.TAG",),
    caches=(
        USER_CACHE,
        ToolCache(
            "pre-commit",
            "PRE_COMMIT_HOME",
            ".cache/pre-commit",
            is_general=True,
            copied_entries=("db.db", "repo*"),
            copy_condition=".pre-commit-config.yaml",
            immutable_entries=("repo*",),
            has_absolute_paths=True,
        ),
    ),
    locations={
        "ASDF_DATA_DIR": ".asdf",
        "MISE_DATA_DIR": ".local/share/mise",
        "RBENV_ROOT": ".rbenv",
        "PLAYWRIGHT_BROWSERS_PATH": ".cache/ms-playwright",
    },
    variables=(
        *("XDG_DATA_HOME", "ASDF_DIR", "GEM_HOME", "GEM_PATH", "DOTNET_ROOT", "ANDROID_HOME"),
        "SOURCE_DATE_EPOCH",
    ),
    test_detectors=(command_detectors.detect_make,),
    start_errors=(
        ErrorPattern(r"\S*sh: 0: cannot open (?P<argument>\S+): No such file"),
        ErrorPattern(r"g?make: \*\*\* No rule to make target [`'](?P<argument>[^']+)'\.  Stop\."),
        ErrorPattern(r"g?make: \*\*\* No targets specified and no makefile found"),
        ErrorPattern(
            r"g?make: [\w.+-]+: No such file or directory$", "MISSING_CLI", context=r"\] Error 127$"
        ),
    ),
)

PYTHON = Toolchain(
    "python",
    manifests=(
        *("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "*-requirements.txt"),
        *("uv.lock", "poetry.lock", "tox.ini"),
    ),
    dependencies=(".venv", ".tox", ".nox", ".eggs", "__pypackages__", "uv.lock", "poetry.lock"),
    build_output=("__pycache__", "*.pyc", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"),
    generated=(
        *("_version.py", "version.py", "__version__.py"),
        *("*.egg-info", "*.so", "*_pb2*.py", ".python-version"),
    ),
    dependency_markers=("pyvenv.cfg", "conda-meta"),
    relocated_files=(
        *("**/pyvenv.cfg", "**/bin/*", "**/site-packages/*.{pth,egg-link}", "**/.tox-info.json"),
        *("**/site-packages/{__editable__,_}*.py", "**/site-packages/*.dist-info/direct_url.json"),
    ),
    caches=(
        ToolCache(
            "uv",
            "UV_CACHE_DIR",
            ".cache/uv",
            is_general=True,
            copied_entries=("archive-*", "wheels-*", "simple-*", "flat-index-*", "sdists-*", "git-*"),
            copy_condition="uv.lock",
            immutable_entries=("sdists-*/**/src",),
            immutable_files=("archive-*/**", "**/*.{whl,rkyv,http,msgpack}"),
            link_variables={"UV_LINK_MODE": "copy"},
            max_entries=50_000,
            has_absolute_paths=True,
        ),
        ToolCache(
            "uv-tools",
            "UV_TOOL_DIR",
            ".local/share/uv/tools",
            is_general=True,
            copied_entries=("*",),
            immutable_entries=("*",),
            has_absolute_paths=True,
        ),
        ToolCache("pip", "PIP_CACHE_DIR", ".cache/pip"),
        ToolCache("poetry", "POETRY_CACHE_DIR", ".cache/pypoetry", has_absolute_paths=True),
        ToolCache(
            "virtualenv", "VIRTUALENV_OVERRIDE_APP_DATA", ".local/share/virtualenv", has_absolute_paths=True
        ),
        ACTIVE_ENVIRONMENT,
        CONDA_ENVIRONMENT,
    ),
    locations={
        "PYENV_ROOT": ".pyenv",
        "PYTHONUSERBASE": ".local",
        "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
    },
    variables=(
        *("PYTHONPATH", "PYTHONHASHSEED", "PYTEST_ADDOPTS", "PYENV_VERSION", "REQUESTS_CA_BUNDLE"),
        *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX", "PIP_CERT"),
        *("PIP_CONSTRAINT", "PIP_CONFIG_FILE", "PIP_DISABLE_PIP_VERSION_CHECK"),
        *("UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"),
        *("UV_PYTHON", "UV_OFFLINE", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_FROZEN", "UV_LINK_MODE"),
        *("POETRY_VIRTUALENVS_PATH", "POETRY_VIRTUALENVS_IN_PROJECT", "POETRY_VIRTUALENVS_CREATE", "TOXENV"),
    ),
    # tox clears the environment, after which tools would write to the user's read-only caches.
    relocation_variables={"TOX_OVERRIDE": "testenv.pass_env+=XDG_CACHE_HOME,UV_*,PRE_COMMIT_HOME"},
    installers=(
        Installer("uv", "uv.lock", "uv sync --inexact", (".venv",)),
        Installer("poetry", "poetry.lock", "poetry install --no-interaction", (".venv",)),
    ),
    test_detectors=(
        command_detectors.detect_uv,
        command_detectors.detect_poetry,
        command_detectors.detect_virtual_environment,
        command_detectors.detect_tox,
        command_detectors.detect_pytest,
    ),
    start_errors=(
        ErrorPattern(
            r"\S+: No module named (pytest|tox|nox|nose2|coverage|poetry|mypy|ruff)$", "MISSING_CLI"
        ),
        ErrorPattern(r"\S*python\S*: can't open file '(\S*/)?(?P<argument>[^'/]+)': \[Errno 2\]"),
        ErrorPattern(r"\S+: error: unrecognized arguments: ", context=r"^ERROR: usage: "),
        ErrorPattern(r"error: Failed to spawn: ", "MISSING_CLI"),
        ErrorPattern(r"error: (No `pyproject.toml` found|Unable to find lockfile|No interpreter found)"),
        ErrorPattern(r"Poetry could not find a pyproject.toml file"),
        ErrorPattern(r"Command not found: (?P<argument>\S+)$", "MISSING_CLI"),
        ErrorPattern(r"ROOT: HandledError\| provided environments not found"),
    ),
)
PIP_ENVIRONMENT_DIRECTORIES = (".venv", "venv", "env")
"""Where pip installs for a project with no lock file, unless an environment is active."""

_PNPM_HOME = ToolCache(
    "pnpm",
    "PNPM_HOME",
    ".local/share/pnpm",
    copied_entries=(".tools", "global", "bin", "pn*"),
    immutable_entries=("{.tools,global}/*/*",),
)
NODE = Toolchain(
    "javascript",
    manifests=("package.json", "package-lock.json", "pnpm-lock.yaml", "pnpm-workspace.yaml", "yarn.lock"),
    dependencies=(
        *("node_modules", ".yarn", "unplugged", "install-state.gz", ".pnp.*"),
        *("package-lock.json", "pnpm-lock.yaml", "yarn.lock"),
    ),
    build_output=(
        *("*.tsbuildinfo", ".next", ".nuxt", ".svelte-kit"),
        *(".turbo", ".parcel-cache", ".eslintcache"),
    ),
    relocated_files=("**/node_modules/{.bin/*,.modules.yaml,.pnpm-workspace-state*.json}",),
    non_relocatable_dependencies=(".pnp.*",),
    caches=(
        ToolCache("npm", "npm_config_cache", ".npm", is_general=True),
        _PNPM_HOME,
        ToolCache(
            "yarn",
            "YARN_GLOBAL_FOLDER",
            ".yarn/berry",
            copied_entries=("cache",),
            immutable_entries=("cache/*",),
        ),
    ),
    locations={
        "NVM_DIR": ".nvm",
        "VOLTA_HOME": ".volta",
        "COREPACK_HOME": ".cache/node/corepack",
        "CYPRESS_CACHE_FOLDER": ".cache/Cypress",
    },
    variables=(
        *("NODE_PATH", "NODE_ENV", "NODE_EXTRA_CA_CERTS", "COREPACK_NPM_REGISTRY"),
        *("NPM_CONFIG_REGISTRY", "npm_config_registry", "npm_config_offline"),
    ),
    relocation_variables={"npm_config_update_notifier": "false"},
    installers=(
        Installer(
            "pnpm",
            "pnpm-lock.yaml",
            "CI=true pnpm install --no-frozen-lockfile --prefer-offline",
            ("node_modules",),
        ),
        Installer(
            "yarn",
            "yarn.lock",
            "YARN_ENABLE_IMMUTABLE_INSTALLS=false yarn install",
            ("node_modules", ".pnp.cjs"),
        ),
        *(
            Installer(
                "npm", name, "npm install --no-save --no-audit --no-fund --prefer-offline", ("node_modules",)
            )
            for name in ("package-lock.json", "package.json")
        ),
    ),
    test_detectors=(command_detectors.detect_node,),
    start_errors=(
        ErrorPattern(r"npm (error|ERR!) (Missing script: |enoent Could not read package.json)"),
        ErrorPattern(r"npm (error|ERR!) npx canceled due to missing packages", "MISSING_CLI"),
        ErrorPattern(r"Error: no test specified$"),
        ErrorPattern(r"\W*ERR_PNPM_(NO_SCRIPT|NO_IMPORTER_MANIFEST_FOUND)\b"),
        ErrorPattern(r'\W*ERR_PNPM_RECURSIVE_EXEC_FIRST_FAIL\W+Command "\S+" not found', "MISSING_CLI"),
        ErrorPattern(r"\S*sh: (\d+: )?[\w.-]+: (command )?not found$", "MISSING_CLI", context="ELIFECYCLE"),
        ErrorPattern(r"error (Couldn't find a package.json file|Command \"\S+\" not found)"),
    ),
)

_PNPM_IMPORT_METHOD = ("npm_config_package_import_method", "pnpm_config_package_import_method")
PNPM = Toolchain(
    "javascript",
    manifests=("pnpm-lock.yaml",),
    # It replaces NODE's pnpm cache, whose store starts empty. npm warns about these variables.
    caches=(
        replace(
            _PNPM_HOME,
            name="pnpm-store",
            copied_entries=(*_PNPM_HOME.copied_entries, "store"),
            immutable_files=("store/*/{files,index}/*/*",),
            link_variables=dict.fromkeys(_PNPM_IMPORT_METHOD, "copy"),
        ),
    ),
)

RUST = Toolchain(
    "rust",
    manifests=("Cargo.toml", "Cargo.lock"),
    dependencies=("Cargo.lock",),
    relocated_files=("**/*.d", "**/build/*/{output,root-output}"),
    caches=(
        ToolCache(
            "cargo",
            "CARGO_HOME",
            ".cargo",
            copied_entries=("bin", "config", "config.toml", "registry", "git"),
            immutable_entries=(
                "bin",
                "registry/{src,cache}/*/*",
                "git/checkouts/*/*",
                "git/db/*/objects/*/*",
                "registry/index/*/.git",
            ),
        ),
    ),
    locations={"RUSTUP_HOME": ".rustup", "CARGO_HOME": ".cargo"},
    variables=(
        *("RUSTUP_TOOLCHAIN", "RUSTFLAGS", "RUSTDOCFLAGS", "RUST_BACKTRACE"),
        *("CARGO_HTTP_CAINFO", "CARGO_NET_OFFLINE", "CARGO_INCREMENTAL", "CARGO_BUILD_JOBS"),
    ),
    test_detectors=(command_detectors.detect_cargo,),
    start_errors=(
        ErrorPattern(r"error: could not find `Cargo.toml` in "),
        ErrorPattern(r"error: no such command: `(?P<argument>[^`]+)`", "MISSING_CLI"),
    ),
)

_GO_MODULES = ("**/*@v[0-9]*", "**/@v/*.{zip,mod}")
GO = Toolchain(
    "go",
    manifests=("go.mod", "go.sum"),
    dependencies=("go.work", "go.work.sum"),
    caches=(
        ToolCache(
            "go-build",
            "GOCACHE",
            ".cache/go-build",
            copied_entries=("??",),
            immutable_entries=("*/*-d",),
            max_entries=20_000,
        ),
        ToolCache(
            "go", "GOPATH", "go", copied_entries=("pkg", "bin"), immutable_entries=("bin/*", *_GO_MODULES)
        ),
        ToolCache("go-modules", "GOMODCACHE", None, copied_entries=("*",), immutable_entries=_GO_MODULES),
    ),
    locations={"GOENV": ".config/go/env"},
    variables=(
        *("GOROOT", "GOFLAGS", "GOPROXY", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB", "GOTOOLCHAIN"),
        *("GOEXPERIMENT", "GO111MODULE", "CGO_ENABLED", "CGO_CFLAGS", "CGO_LDFLAGS"),
    ),
    test_detectors=(command_detectors.detect_go,),
    start_errors=(
        ErrorPattern(
            r"go: go.mod file not found|pattern \S+: directory prefix \S+ does not contain main module"
        ),
    ),
)

C = Toolchain(
    "c",
    manifests=("CMakeLists.txt", "Makefile", "meson.build", "configure.ac"),
    build_output=(
        *("*.{o,obj,a,lo,la,d,gch,pch,dylib}", "*.so.[0-9]*", ".deps", ".libs", "autom4te.cache"),
        *("CMakeFiles", "CMakeCache.txt", "cmake_install.cmake", "CTestTestfile.cmake"),
        *("build.ninja", ".ninja_deps", ".ninja_log", "compile_commands.json"),
    ),
    generated=("configure", "config.{h,h.in,status}", "Makefile", "Makefile.in", "libtool", "stamp-h1"),
    build_markers=("CMakeCache.txt", "build.ninja"),
    relocated_files=(
        *("**/*.{cmake,make,ninja,d,internal,Po,la,pc}", "**/{Makefile,Makefile2,CMakeCache.txt}"),
        *("**/CMakeFiles/**/*.{txt,rsp}", "**/{compile_commands.json,DartConfiguration.tcl,config.status}"),
    ),
    caches=(ToolCache("ccache", "CCACHE_DIR", ".cache/ccache"),),
    variables=(
        *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LIBRARY_PATH", "CPATH"),
        *("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CMAKE_GENERATOR", "CMAKE_BUILD_TYPE"),
        *("CMAKE_BUILD_PARALLEL_LEVEL", "CTEST_PARALLEL_LEVEL"),
    ),
    test_detectors=(command_detectors.detect_cmake,),
    start_errors=(
        ErrorPattern(
            r"CMake Error: The source directory .* does not (appear to contain CMakeLists.txt|exist)"
        ),
        ErrorPattern(r"Error: (could not load cache|(\S*/)?(?P<argument>[^/\s]+) is not a directory)$"),
        ErrorPattern(r'Failed to change working directory to "(\S*/)?(?P<argument>[^"/]+)"'),
    ),
)

MAVEN = Toolchain(
    "java",
    manifests=("pom.xml",),
    build_output=("*.class",),
    relocated_files=("**/maven-status/**/*.lst",),
    caches=(
        ToolCache(
            "maven",
            "MAVEN_OPTS",
            None,
            copied_entries=("*",),
            immutable_entries=("**/*.{jar,pom,sha1}",),
            locate=find_local_repository,
            value_template="{previous} -Dmaven.repo.local={path}",
        ),
    ),
    variables=("JAVA_HOME", "JAVA_TOOL_OPTIONS", "MAVEN_ARGS", "MAVEN_HOME"),
    test_detectors=(command_detectors.detect_maven,),
    start_errors=(
        ErrorPattern(r"\[ERROR\] The goal you specified requires a project to execute but there is no POM"),
    ),
)

GRADLE = Toolchain(
    "java",
    manifests=("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"),
    build_output=(".gradle", ".kotlin"),
    caches=(
        ToolCache(
            "gradle",
            "GRADLE_USER_HOME",
            ".gradle",
            copied_entries=(
                *("wrapper", "jdks", "caches/modules-2"),
                *("init.d", "init.gradle*", "gradle.properties"),
            ),
            immutable_entries=("**/*.{jar,zip,pom,module}", "jdks/*/*"),
            has_absolute_paths=True,
        ),
    ),
    variables=("GRADLE_OPTS",),
    test_detectors=(command_detectors.detect_gradle,),
    start_errors=(ErrorPattern(r"Directory '.*' does not contain a Gradle build"),),
)

TOOLCHAINS = (GENERAL, PYTHON, NODE, PNPM, RUST, GO, C, MAVEN, GRADLE)

UNREPORTED_NAMES = (".DS_Store", "Thumbs.db", ".idea", "*.sw[op]", "*~", ".coverage", "coverage", "htmlcov")
"""Ignored paths that no test reads, and that a review therefore does not list as missing."""

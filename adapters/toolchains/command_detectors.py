"""A test command detector for each tool. They only read files, and execute no code of the project."""

import os
import re
import shlex

from sealrun.adapters.toolchains import cmake_manifests, node_manifests, python_manifests
from sealrun.adapters.toolchains.model import DetectedCommand
from sealrun.adapters.toolchains.project_files import ProjectFiles, get_table, read_text, read_toml


def detect_uv(project: ProjectFiles) -> DetectedCommand | None:
    manifest, lock = project.find_nearest_file("pyproject.toml"), project.find_nearest_file("uv.lock")
    if not manifest or not python_manifests.find_pytest_declaration(project):
        return None
    pyproject = read_toml(manifest)
    if lock and lock.parent != manifest.parent:
        root_pyproject = read_toml(lock.with_name("pyproject.toml"))
        lock = lock if get_table(root_pyproject, "tool", "uv", "workspace") else None
    if not lock and "uv" not in get_table(pyproject, "tool"):
        return None
    options = python_manifests.find_uv_pytest_options(pyproject)
    if options is None and lock:
        root_options = python_manifests.find_uv_pytest_options(read_toml(lock.with_name("pyproject.toml")))
        options = None if root_options is None else ["--all-packages", *root_options]
    if options is None:
        options = [] if project.find_nearest_file(".venv/bin/pytest") else ["--with", "pytest"]
    return DetectedCommand(shlex.join(["uv", "run", *options, "pytest"]), lock or manifest, "uv")


def detect_poetry(project: ProjectFiles) -> DetectedCommand | None:
    manifest = project.find_nearest_file("pyproject.toml")
    if not manifest or not python_manifests.find_pytest_declaration(project):
        return None
    if os.path.isfile(lock := manifest.with_name("poetry.lock")):
        return DetectedCommand("poetry run pytest", lock, "poetry")
    if get_table(read_toml(manifest), "tool", "poetry"):
        return DetectedCommand("poetry run pytest", manifest, "poetry")
    return None


def detect_virtual_environment(project: ProjectFiles) -> DetectedCommand | None:
    script = project.find_nearest_file(".venv/bin/pytest", "venv/bin/pytest", "env/bin/pytest")
    if not script or not python_manifests.find_pytest_declaration(project):
        return None
    # The script's shebang is an absolute path; the interpreter finds its environment by its own location.
    python = project.format_path(script.with_name("python"))
    return DetectedCommand(f"{python} -m pytest", script, python)


def detect_tox(project: ProjectFiles) -> DetectedCommand | None:
    for name in ("tox.ini", "setup.cfg", "pyproject.toml", "tox.toml"):
        if configuration := python_manifests.read_tox_configuration(path := project.workspace / name):
            environments, has_base_commands = configuration
            # `tox -e py` would pass without running anything if the base environment had no commands.
            if len(environments) <= 1 or not has_base_commands:
                return DetectedCommand("tox", path, "tox")
            existing = [
                p.name for p in project.workspace.glob(".tox/py*") if re.fullmatch(r"py[\d.]*", p.name)
            ]
            newest = max(existing, key=lambda name: (len(name), name), default="py")
            return DetectedCommand(f"tox -e {newest}", path, "tox")
    return None


def detect_pytest(project: ProjectFiles) -> DetectedCommand | None:
    if not (declaration := python_manifests.find_pytest_declaration(project)):
        return None
    return DetectedCommand("pytest", declaration, "pytest")


def detect_node(project: ProjectFiles) -> DetectedCommand | None:
    """Detect the test command of npm, pnpm or yarn."""
    if not project.find_file("package.json"):
        return None
    manager, source = node_manifests.find_package_manager(project)
    scripts = node_manifests.read_scripts(project.workspace)
    if node_manifests.has_test_script(scripts):
        command = node_manifests.build_script_command(manager, scripts)
    else:
        command = _build_workspaces_command(project, manager)
    return DetectedCommand(command, source, manager) if command else None


def _build_workspaces_command(project: ProjectFiles, manager: str) -> str | None:
    commands: dict[str, str] = {}
    has_placeholder = False
    for package in node_manifests.list_workspace_packages(project.workspace):
        scripts = node_manifests.read_scripts(package)
        if command := node_manifests.build_script_command(manager, scripts):
            commands[f"./{project.format_path(package)}"] = command
        elif node_manifests.has_test_script(scripts):
            return None  # It has only a watch mode, and omitting it would skip tests.
        else:
            has_placeholder |= "test" in scripts
    recursive = {"npm": "npm test --workspaces --if-present", "pnpm": "pnpm --recursive test"}.get(manager)
    is_uniform = all(command.endswith(f"{manager} test") for command in commands.values())
    if commands and recursive and is_uniform and not has_placeholder:
        return ("CI=true " if any(c.startswith("CI=") for c in commands.values()) else "") + recursive
    return " && ".join(f"(cd {shlex.quote(path)} && {command})" for path, command in commands.items())


def detect_cargo(project: ProjectFiles) -> DetectedCommand | None:
    if not (manifest := project.find_file("Cargo.toml")):
        return None
    workspace = get_table(read_toml(manifest), "workspace")
    has_members = workspace.get("members") and "default-members" not in workspace
    return DetectedCommand("cargo test --workspace" if has_members else "cargo test", manifest, "cargo")


def detect_go(project: ProjectFiles) -> DetectedCommand | None:
    if work_file := project.find_file("go.work"):
        # `./...` does not cross a module boundary.
        modules = re.findall(
            r'(?m)^[ \t]*(?:use[ \t(]+)?"?(\.(?:/[^\s")]*)?)"?[ \t)]*(?://.*)?$', read_text(work_file)
        )
        if modules:
            patterns = [f"{module.rstrip('/')}/..." for module in modules]
            return DetectedCommand(shlex.join(["go", "test", *patterns]), work_file, "go")
    module_file = project.find_nearest_file("go.mod")
    has_sources = any(project.workspace.glob("*.go")) or any(project.workspace.glob("*/*.go"))
    if module_file and (module_file.parent == project.workspace or has_sources):
        return DetectedCommand("go test ./...", module_file, "go")
    return None


def detect_cmake(project: ProjectFiles) -> DetectedCommand | None:
    if not (manifest := project.find_file("CMakeLists.txt")):
        return None
    sources = cmake_manifests.read_cmake_sources(project.workspace)
    enables_tests = re.search(r"(?i)\b(enable_testing\s*\(|include\s*\(\s*CTest\b)", sources)
    if not enables_tests or not re.search(r"(?i)\bproject\s*\(", sources):
        return None
    name = cmake_manifests.find_build_directory(project)
    cache = cmake_manifests.read_cache(project.workspace / name) if name else {}
    # A build directory that git does not ignore would become part of an agent's change.
    directory = shlex.quote(f"./{name}" if name.startswith("-") else name) if name else '"$build"'
    options = "".join(f" {shlex.quote(o)}" for o in cmake_manifests.list_configure_options(sources, cache))
    configuration = " --build-config Debug" if cache.get("CMAKE_CONFIGURATION_TYPES") else ""
    steps = [
        *([] if name else ["build=$(mktemp -d)"]),
        f"cmake -S . -B {directory}{options}",
        f'cmake --build {directory} --parallel "$(getconf _NPROCESSORS_ONLN)"',
        f"ctest --test-dir {directory}{configuration} --output-on-failure --no-tests=error",
    ]
    return DetectedCommand(" && ".join(steps), manifest, "cmake")


def detect_maven(project: ProjectFiles) -> DetectedCommand | None:
    if not (manifest := project.find_file("pom.xml")):
        return None
    root = project.workspace
    for directory in project.directories[1:]:
        modules = re.findall(r"<module>\s*([^<\s]+)\s*</module>", read_text(directory / "pom.xml"))
        root = directory if root in [directory / module for module in modules] else root
    build_command = _find_build_command(project, "mvnw", "mvn")
    arguments = [*build_command, "--batch-mode", "test"]
    if root != project.workspace:  # Sibling modules are built from source, not taken from ~/.m2.
        module = str(project.workspace.relative_to(root))
        arguments += ["--file", project.format_path(root / "pom.xml"), "--projects", module, "--also-make"]
    return DetectedCommand(shlex.join(arguments), manifest, build_command[0])


def detect_gradle(project: ProjectFiles) -> DetectedCommand | None:
    manifest = project.find_file("build.gradle.kts", "build.gradle", "settings.gradle.kts", "settings.gradle")
    if not manifest:
        return None
    build_command = _find_build_command(project, "gradlew", "gradle")
    # A daemon of the user's would run the build outside the sandbox.
    return DetectedCommand(shlex.join([*build_command, "--no-daemon", "test"]), manifest, build_command[0])


def _find_build_command(project: ProjectFiles, wrapper_name: str, program: str) -> list[str]:
    if not (wrapper := project.find_nearest_file(wrapper_name)):
        return [program]
    path = f"./{wrapper_name}" if wrapper.parent == project.workspace else project.format_path(wrapper)
    return [path] if os.access(wrapper, os.X_OK) else ["sh", path]


def detect_make(project: ProjectFiles) -> DetectedCommand | None:
    makefile = project.find_file("GNUmakefile", "makefile", "Makefile")
    if not makefile or (text := read_text(makefile)).startswith("# CMAKE generated file"):
        return None
    rules = re.findall(r"(?m)^([^\s#:=][^#:=\n]*)::?(?![:=])(.*)", text.replace("\\\n", " "))
    targets = {target for names, _ in rules for target in names.split()}
    phony = {
        target
        for names, prerequisites in rules
        if names.strip() == ".PHONY"
        for target in prerequisites.split()
    }
    # A `test` that is not phony may only link a program of that name, which `check` then runs.
    preference = ("test", "check") if "test" in phony else ("check", "test")
    target = next(filter(targets.__contains__, preference), None)
    return DetectedCommand(f"make {target}", makefile, "make") if target else None

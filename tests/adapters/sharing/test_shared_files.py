import pytest

from support.cli_harness import CliHarness
from support.workspaces import write_files

# More entries than are copied where an overlay is available.
PACKAGES = {f"node_modules/package{index}/index.js": f"{index}\n" for index in range(200)}


async def test_recognised_paths_are_shared_and_others_reported(sandboxed_project):
    sandboxed_project.write(PACKAGES | {"build/out": "b\n", "src/m.o": "o\n", "locale/de/app.mo": "mo\n"})
    sandboxed_project.write({".env": "A=1\n", "data/rows": "rows\n", "build/.env": "B=2\n"})
    script = (
        "cat node_modules/package7/index.js build/out src/m.o locale/de/app.mo; ls .env data build/.env || :"
    )
    record = await sandboxed_project.run_check(f"{script}; git status --porcelain")
    assert record.result["stdout"] == "7\nb\no\nmo\n"
    assert record.unshared_paths == (".env", "data")


@pytest.mark.parametrize(
    "script",
    [
        "echo x >> node_modules/package1/index.js; echo x > build/out; echo x > m.o; touch node_modules/new",
        "rm -rf node_modules build m.o",
        "git clean -xdfq",
        "rm -r node_modules/package1 build; ln -s {outside} node_modules/package1; ln -s {outside} build",
        "cd node_modules; mv package1 t; mv package2 package1; mv t package2",
        "chmod 0 node_modules/package1/index.js node_modules/package1 node_modules build/out build",
        "cp -p build/out t; echo c > build/out; touch -r t build/out; rm t",
    ],
)
async def test_writes_to_shared_files_are_isolated_from_user_and_checks(sandboxed_project, script):
    sandboxed_project.write(PACKAGES | {"build/out": "b\n", "m.o": "o\n"})
    before = sandboxed_project.read_user_files()
    check = "cat node_modules/package[12]/index.js build/out m.o; ls node_modules | wc -l"
    output = await sandboxed_project.read_output(
        check, edit=f"set -e; {script.format(outside=sandboxed_project.outside)}"
    )
    assert output == "1\n2\nb\no\n200\n"
    assert sandboxed_project.read_user_files() == before
    assert not any(sandboxed_project.outside.iterdir())


async def test_later_attempt_receives_user_edits_to_shared_files(sandboxed_project):
    sandboxed_project.write(PACKAGES | {"build/out": "b\n", "m.o": "o\n"})
    check = "cat node_modules/package[123]/*.js build/* *.o || :"
    assert await sandboxed_project.read_output(check) == "1\n2\n3\nb\no\n"
    sandboxed_project.run_in_terminal(
        """echo 7 > node_modules/package1/index.js; rm -r node_modules/package2 m.o build/out
        echo 8 > new; mv new node_modules/package3/index.js; echo c > build/other"""
    )
    assert await sandboxed_project.read_output(check) == "7\n8\nc\n"


async def test_change_excludes_shared_file_unless_staged(sandboxed_project):
    sandboxed_project.write(PACKAGES | {".env": "A=1\n", "build/out": "b\n"})
    edit = ": > .gitignore; echo n > build/kept; git add build/kept"
    report = await sandboxed_project.run_nodes(
        {"edit": {"run": edit, "access": "write"}, "check": {"run": "cat build/kept build/out"}},
        share=[".env"],
    )
    assert report.nodes["edit"].attempts[0].changed == [".gitignore", "build/kept"]
    assert report.nodes["check"].result["stdout"] == "n\nb\n"


async def test_new_ignored_files_are_reported_except_build_output(sandboxed_project):
    edit = "mkdir build; touch build/out m.o notes.log; echo x > a.txt"
    report = await sandboxed_project.run_nodes(
        {"edit": {"run": edit, "access": "write"}, "check": {"run": "touch new"}}
    )
    assert report.nodes["edit"].attempts[0].ignored_new_files == ("notes.log",)
    assert report.nodes["check"].attempts[0].dropped_files == ("new",)


@pytest.mark.parametrize(
    ("other_files", "expected"),
    [({}, ()), ({"data/old/b.csv": "b\n"}, ()), ({"data/old/b.csv": "b\n", "data/old/c.bin": ""}, ("data",))],
)
async def test_directory_is_reported_only_if_it_has_unshared_file(sandboxed_project, other_files, expected):
    sandboxed_project.write({"data/a.csv": "a\n", **other_files})
    pattern = "data/**/*.csv" if other_files else "data/*.csv"
    record = await sandboxed_project.run_check("cat data/a.csv", share=[pattern])
    assert (record.result["stdout"], record.unshared_paths) == ("a\n", expected)


async def test_share_expands_globs_and_redacts_env_file_values(sandboxed_project):
    env_file = '\ufeffexport TOKEN="horse battery" # comment\r\nDEBUG=1\r\n'
    sandboxed_project.write({".env": env_file, "data/a.csv": "a\n", "data/b.bin": "b\n"})
    before = sandboxed_project.read_user_files()
    script = "ls data; cat .env; echo x > data/a.csv; exit 1"
    report = await sandboxed_project.run_nodes(
        {"check": {"run": script, "share": "data/*.csv"}}, share=[".env"]
    )
    log = b"".join([chunk async for chunk in sandboxed_project.client.log(report.run, "check")]).decode()
    for text in (log, report.nodes["check"].result["stdout"], report.failure.message):
        assert "a.csv" in text and "b.bin" not in text
        assert "horse" not in text and "DEBUG=1" in text
    assert sandboxed_project.read_user_files() == before


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("absent/*", "matches nothing"),
        ("a.txt", "no path that git ignores"),
        (".git/config", "no path that git ignores"),
        ("key.log", "would expose credentials"),
    ],
)
async def test_invalid_share_error_includes_pattern(sandboxed_project, pattern, cause):
    write_files(sandboxed_project.home, {".ssh/id": "decoy"})
    (sandboxed_project.path / "key.log").symlink_to(sandboxed_project.home / ".ssh/id")
    failure = (await sandboxed_project.run_check("true", share=[pattern])).failure
    assert failure.code == "BAD_INPUT"
    assert pattern in failure.message and cause in failure.message


async def test_subdirectory_receives_repository_dependencies_and_history(sandboxed_project):
    sandboxed_project.write(PACKAGES | {"packages/a/index.js": "a\n"})
    sandboxed_project.commit()
    sandboxed_project.git("tag", "v1")
    sandboxed_project.path = sandboxed_project.path / "packages/a"
    script = "cat ../../node_modules/package3/index.js; git describe --tags; git diff --name-only main"
    assert (
        await sandboxed_project.read_output(script, edit="echo b > index.js")
        == "3\nv1\npackages/a/index.js\n"
    )


async def test_checkout_is_mounted_at_workspace_path_only_under_namespaces(sandboxed_project):
    output = await sandboxed_project.read_output(
        f"pwd; cat {sandboxed_project.path}/a.txt || :", edit="echo new > a.txt"
    )
    if sandboxed_project.backend == "namespaces":
        assert output == f"{sandboxed_project.path}\nnew\n"
    else:
        assert output.endswith("/work\n")


async def test_absolute_paths_in_environment_resolve_to_checkout(sandboxed_project):
    sandboxed_project.write({"tools/pyvenv.cfg": "", "tools/.gitignore": "*\n"})
    sandboxed_project.write(
        {"tools/bin/show": f"cat {sandboxed_project.path}/a.txt; echo {sandboxed_project.path}-other\n"}
    )
    (sandboxed_project.path / "tools/link").symlink_to(sandboxed_project.path / "a.txt")
    output = await sandboxed_project.read_output("sh tools/bin/show; cat tools/link", edit="echo new > a.txt")
    assert output == f"new\n{sandboxed_project.path}-other\nnew\n"


async def test_readable_grants_read_access_and_denied_write_is_recorded(sandboxed_project):
    write_files(sandboxed_project.outside, {"fixture": "text\n"})
    path = sandboxed_project.outside / "fixture"
    record = await sandboxed_project.run_check(
        f"cat {path} && echo x > {path}", readable=[str(sandboxed_project.outside)]
    )
    assert (record.result["stdout"], record.denied_access) == ("text\n", (str(path),))
    assert path.read_text() == "text\n"


@pytest.mark.parametrize(
    ("path", "cause"),
    [("~/absent", "does not exist"), ("~/.ssh", "credentials"), ("~/", "credentials"), (None, "Use `share`")],
)
async def test_invalid_readable_error_includes_cause(sandboxed_project, path, cause):
    write_files(sandboxed_project.home, {".ssh/id": "decoy"})
    failure = (
        await sandboxed_project.run_check("true", readable=[path or str(sandboxed_project.path / "a.txt")])
    ).failure
    assert failure.code == "INVALID_CONFIG"
    assert "`readable`" in failure.message and cause in failure.message


async def test_git_works_with_state_directory_inside_workspace(sandboxed_project):
    with CliHarness(sandboxed_project.path) as harness:
        harness.configure(sandbox=sandboxed_project.backend)
        sandboxed_project.client = await harness.connect()
        script = f"git log --format=%s; touch $TMPDIR/file; cat {harness.state_path}/config.yaml || :"
        assert await sandboxed_project.read_output(script, edit="echo x > a.txt") == "Save\nSave\n"


async def test_change_includes_new_source_file_next_to_ignored_output(sandboxed_project):
    sandboxed_project.write({"lib/old.o": "o\n"})
    edit = {"run": "cat lib/old.o > lib/new.c", "access": "write"}
    report = await sandboxed_project.run_nodes({"edit": edit})
    assert report.nodes["edit"].attempts[0].changed == ["lib/new.c"]


async def test_change_includes_new_file_in_unignored_shared_directory(sandboxed_project):
    sandboxed_project.write(
        PACKAGES | {"build/out": "b\n", ".venv/.gitignore": "*\n", ".venv/pyvenv.cfg": ""}
    )
    script = "sed -i /build/d .gitignore; touch build/script.sh node_modules/new .venv/new"
    report = await sandboxed_project.run_nodes({"edit": {"run": script, "access": "write"}})
    assert report.nodes["edit"].attempts[0].changed == [".gitignore", "build/script.sh"]


async def test_ignored_contents_of_tracked_build_directory_are_shared(sandboxed_project):
    sandboxed_project.write(
        {".gitignore": "out/*\n!.gitkeep\nlib/*.key\n", "out/.gitkeep": "", "lib/a.py": ""}
    )
    sandboxed_project.write(
        {"out/CMakeCache.txt": "", "out/any/file": "shared\n", "lib/private.key": "decoy\n"}
    )
    assert await sandboxed_project.read_output("cat out/any/file lib/private.key || :") == "shared\n"


async def test_relative_symlink_to_sibling_project_resolves(sandboxed_project):
    write_files(sandboxed_project.outside, {"index.js": "sibling\n"})
    sandboxed_project.run_in_terminal("mkdir node_modules; ln -s ../../outside node_modules/sibling")
    output = await sandboxed_project.read_output(
        "cat node_modules/sibling/index.js", readable=[str(sandboxed_project.outside)]
    )
    assert output == "sibling\n"

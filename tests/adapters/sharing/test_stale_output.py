import asyncio

import pytest

from support.async_wait import wait_until_async

# The program is the concatenation of its objects, and each object a copy of its source.
MAKEFILE = "build/program: m.o n.o\n\tcat m.o n.o > $@\n%.o: %.src\n\tcp $< $@\n"


@pytest.fixture
def built_project(sandboxed_project):
    sandboxed_project.write({"Makefile": MAKEFILE, "m.src": "m\n", "n.src": "n\n"})
    sandboxed_project.commit()
    sandboxed_project.run_in_terminal("mkdir build; make -s")
    return sandboxed_project


def format_build_command(silent=True):
    return f"mkdir -p build; make {'-s' * silent} && cat build/program"


async def test_only_affected_targets_are_rebuilt(built_project):
    output = await built_project.read_output(format_build_command(silent=False), edit="echo x > m.src")
    assert output == "cp m.src m.o\ncat m.o n.o > build/program\nx\nn\n"


async def test_edit_with_old_mtime_triggers_rebuild(built_project):
    edit = "echo x > m.src; touch -d 2001-01-01 m.src"
    assert await built_project.read_output(format_build_command(), edit=edit) == "x\nn\n"


@pytest.mark.parametrize(
    "user_script",
    [
        "echo u > m.src; make -s",
        "cp -p m.src t; echo u > m.src; make -s; cat t > m.src; rm t",
    ],
)
async def test_user_output_built_after_snapshot_is_rebuilt(built_project, user_script):
    nodes = {"wait": {"ask": {"question": "Go on?"}}, "check": {"run": format_build_command()}}
    report = await built_project.run_nodes(nodes)
    built_project.run_in_terminal(user_script)
    await built_project.client.decide(report.run, report.waiting[0].digest, "approve", answer="yes")
    assert (await built_project.client.wait(report.run)).nodes["check"].result["stdout"] == "m\nn\n"


async def test_deleted_source_fails_check(built_project):
    record = await built_project.run_check(format_build_command(), edit="rm m.src")
    assert "No rule to make target 'm.o'" in record.failure.message
    assert set(record.unshared_paths) == {"build", "m.o", "n.o"}


async def test_deleted_source_fails_check_with_cached_output(built_project):
    built_project.run_in_terminal("git clean -xdfq")
    assert await built_project.read_output(format_build_command()) == "m\nn\n"
    record = await built_project.run_check(format_build_command(), edit="rm m.src")
    assert "No rule to make target" in record.failure.message


async def test_clean_build_shares_dependencies_but_no_output(built_project):
    built_project.write({"node_modules/a": "a\n"})
    assert (
        await built_project.read_output("ls -d node_modules build *.o || :", clean_build=True)
        == "node_modules\n"
    )


async def test_snapshot_check_populates_cold_output_cache(built_project):
    built_project.run_in_terminal("git clean -xdfq")
    before = built_project.read_user_files()
    assert "cp n.src n.o" in await built_project.read_output(format_build_command(silent=False))
    for text in "xy":
        output = await built_project.read_output(
            format_build_command(silent=False), edit=f"echo {text} > m.src"
        )
        assert output == f"cp m.src m.o\ncat m.o n.o > build/program\n{text}\nn\n"
    assert await built_project.read_output(format_build_command()) == "m\nn\n"
    assert built_project.read_user_files() == before


async def test_later_user_build_overrides_cache(built_project):
    await built_project.read_output("echo cached > build/marker")
    assert await built_project.read_output("cat build/marker", edit="echo x > a.txt") == "cached\n"
    built_project.run_in_terminal("echo user > build/marker")
    assert await built_project.read_output("cat build/marker", edit="echo x > a.txt") == "user\n"


@pytest.mark.parametrize(
    "nodes",
    [
        {"edit": {"run": "echo x > a.txt", "access": "write"}, "inject": {"run": "touch build/injected"}},
        {"inject": {"run": "touch build/injected", "access": "write"}},
        {"name": {"value": "injected"}, "inject": {"run": ["touch", "build/{{ nodes.name.result }}"]}},
    ],
)
async def test_untrusted_attempt_does_not_populate_cache(built_project, nodes):
    assert (await built_project.run_nodes(nodes)).status == "completed"
    assert await built_project.read_output("ls build") == "program\n"


@pytest.mark.parametrize("backend", ["namespaces"], indirect=True)
async def test_check_reruns_after_concurrent_rebuild_of_linked_output(built_project):
    with open(built_project.path / "build/large", "wb") as file:
        file.truncate(600 << 20)
    barrier = f"until [ -e {built_project.outside}/go ]; do sleep 0.01; done"
    script = f"{built_project.format_launch_logger('check')}; {barrier}; {format_build_command()}"
    check = asyncio.create_task(
        built_project.run_check(script, node_keys={"writable": [str(built_project.outside)]})
    )
    await wait_until_async(lambda: built_project.list_launches("check"))
    built_project.run_in_terminal(f"echo u > m.src; make -s; touch {built_project.outside}/go")
    assert (await check).result["stdout"] == "m\nn\n"
    assert len(built_project.list_launches("check")) == 2

"""On a cluster, the workers' engines are selected, not the client's."""

import pytest

from sealrun.adapters.engines.scripted_cli import write_scripted_cli

pytestmark = pytest.mark.slow

STEPS = [
    {"if_prompt_has": "Review a change", "structured": {"approved": True, "findings": []}},
    {"write": {"a.txt": "fixed\n"}},
]


def test_do_selects_engine_installed_on_worker(cluster, project):
    write_scripted_cli(cluster.get_bin_directory("owner") / "codex", STEPS, dialect="codex")
    cluster.start_worker("owner", "--workspace", project.path)
    env = {"PATH": str(project.outside), "HOME": str(project.outside)}

    result = cluster.harness.run_cli(
        "do", "Fix it", "--test", "grep -q fixed a.txt", cwd=project.path, env=env, expect=3
    )

    assert "codex  (a worker has it)" in result.stderr and "approve waits" in result.stdout


def test_detach_warns_and_returns_without_worker(cluster, project):
    env = {"PATH": str(project.outside), "HOME": str(project.outside)}

    result = cluster.harness.run_cli("do", "Fix it", "--test", "true", "--detach", cwd=project.path, env=env)

    assert "no worker has taken the snapshot" in result.stderr and result.stdout.startswith("fix-")

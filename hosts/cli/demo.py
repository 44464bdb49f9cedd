"""The `demo` command: edit, test, approve and apply in a temporary directory."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from sealrun.hosts.cli import common
from sealrun.hosts.cli.common import format_examples

BUGGY_SOURCE = '''def median(values):
    """The middle value, or the mean of the two middle values."""
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
'''
FIXED_SOURCE = BUGGY_SOURCE.replace(
    "    return ordered[middle]\n",
    "    if len(ordered) % 2:\n        return ordered[middle]\n"
    "    return (ordered[middle - 1] + ordered[middle]) / 2\n",
)
CHECK_SOURCE = """from stats import median

assert median([3, 1, 2]) == 2
assert median([4, 1, 3, 2]) == 2.5, "an even count needs the mean of the two middle values"
print("2 checks passed")
"""
TASK = "median() in stats.py is wrong for an even count of values. Fix it, so that check.py passes."


@click.command(epilog=format_examples("demo", "demo --engine claude"))
@click.option("--engine", metavar="NAME", help="Use this real engine. Default: a scripted one, offline.")
@common.json_option
def demo(engine: str | None, as_json: bool) -> int:
    """Run an example in a temporary directory: edit, test, approve and apply."""
    from sealrun.adapters.filesystem.state_directory import StateDirectory
    from sealrun.hosts.embedded import control

    with tempfile.TemporaryDirectory(prefix="sealrun-demo-") as name:
        directory = Path(name).resolve()
        state_directory = StateDirectory(directory / "state")
        try:
            return _run_demo(directory, state_directory.root, engine, as_json)
        finally:
            control.shut_down(state_directory)


def _run_demo(directory: Path, state_path: Path, engine: str | None, as_json: bool) -> int:
    import hashlib
    import os

    from sealrun.hosts.blocking import BlockingClient
    from sealrun.hosts.cli.decision_prompts import prompt_for_request
    from sealrun.hosts.cli.progress_display import follow_run
    from sealrun.hosts.cli.report_output import print_report
    from sealrun.hosts.cli.review_output import print_review

    def print_message(text: str) -> None:
        click.echo(text, err=as_json)

    project = directory / "project"
    project.mkdir()
    (project / "stats.py").write_text(BUGGY_SOURCE)
    (project / "check.py").write_text(CHECK_SOURCE)
    print_message(f"A project in a temporary directory has a bug. The task: {TASK}")
    print_message(f"The engine is {engine}." if engine else "The engine is scripted: no model is called.")
    # The demo uses its own embedded server and store, so ignore any configured ones.
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "SEALRUN_"))]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull

    with BlockingClient(state_path) as client:
        run = client.start(_build_graph(directory, engine), workspace=project, run="demo")
        report = follow_run(client, run)
        while report.waiting:
            request = report.waiting[0]
            if common.can_prompt(as_json, sys.stdout):
                if not prompt_for_request(client, report.run, request):
                    client.cancel(report.run)
            else:
                print_review(client.change(report.run), err=as_json)
                print_message("There is no terminal to prompt on, so the demo approves the change itself.")
                client.decide(
                    report.run, request.digest, "approve", actor="scripted", note="scripted by the demo"
                )
            report = follow_run(client, report.run)
    print_report(report, as_json, with_hints=False)
    for target in report.nodes["land"].result or () if report.status == "completed" else ():
        path = project / target["path"]
        actual_digest = "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
        comparison = "is" if actual_digest == target["after"] else "IS NOT"
        print_message(f"{target['path']} on disk {comparison} the approved {target['after']}")
    return common.get_exit_code(report)


def _build_graph(directory: Path, engine: str | None) -> dict[str, Any]:
    from sealrun.adapters.engines.scripted_cli import write_scripted_cli

    lane = {"engine": engine}
    if engine is None:
        step = {
            "write": {"stats.py": FIXED_SOURCE},
            "text": "Scripted: median() now takes the mean.",
            "usage": False,
        }
        executable = write_scripted_cli(directory / "bin" / "scripted-engine", [step])
        lane = {"engine": "claude", "model": "scripted", "executable": str(executable)}
    nodes = {
        "edit": {"agent": {**lane, "prompt": TASK}, "access": "write", "writes": ["stats.py"]},
        "test": {
            "needs": ["edit"],
            "run": [sys.executable, "-B", "check.py"],
            "send_back": {"to": "edit", "max": 2},
        },
        "ok": {"needs": ["test"], "approve": {}},
        "land": {"needs": ["ok"], "apply": {}},
    }
    return {"name": "demo", "nodes": nodes}

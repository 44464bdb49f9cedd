"""The `do` command, and `trust`, which accepts the grants in a workspace's sealrun.yaml."""

from pathlib import Path

import click

from sealrun.hosts.cli import common
from sealrun.hosts.cli.common import format_examples
from sealrun.hosts.cli.runs import start_run

# The value of `--branch` without a name. No argument can contain a NUL character.
GENERATED_BRANCH = "\0"


@click.command(
    epilog=format_examples(
        'do "Make parse() accept an empty file"',
        'do "Make the parser accept tabs" --test "make check" --engine codex',
        'do "Remove the deprecated options" --branch --detach',
    )
)
@click.argument("task")
@click.option("--test", metavar="CMD", help="The shell command that tests it. Default: the project's.")
@click.option("--engine", metavar="NAME", help="The writer's engine. Default: the first that is signed in.")
@click.option("--model", metavar="NAME", help="The writer's model. Default: the engine's.")
@click.option(
    "--branch",
    is_flag=False,
    flag_value=GENERATED_BRANCH,
    metavar="[NAME]",
    help="Commit on a new branch instead of writing your files. Default name: from the task.",
)
@common.workspace_option
@common.run_id_option
@common.detach_option
@common.json_option
def do(
    task: str,
    test: str | None,
    engine: str | None,
    model: str | None,
    branch: str | None,
    workspace: Path,
    run_id: str | None,
    detach: bool,
    as_json: bool,
) -> int:
    """Have an agent do a task: edit, test, review, then ask you.

    It runs the ready graph `fix` with the engines that are signed in and the test command that the project
    declares. sealrun.yaml in the workspace holds defaults.
    """
    from sealrun.hosts.cli.project_defaults import load_project_defaults, print_choice
    from sealrun.hosts.graph_overrides import redirect_to_branch
    from sealrun.hosts.graphs import get_ready_graphs
    from sealrun.hosts.run_validation import load_validated_graph

    _check_arguments(task, test, engine, model)
    graph = load_validated_graph(get_ready_graphs()["fix"])
    defaults = load_project_defaults(workspace, as_json)
    if branch is not None:
        name = None if branch == GENERATED_BRANCH else branch
        _check_branch(name, workspace if defaults.is_local else None)
        graph = redirect_to_branch(graph, name)
    engines = defaults.resolve_engines(engine, model, require_sign_in=True)
    if test:
        print_choice("test", test, "--test")
    inputs = {"task": task, "test": test or defaults.resolve_test_command(required=True)}
    return start_run(defaults.apply_to(graph, engines), inputs, workspace, run_id, detach, as_json)


def _check_arguments(task: str, test: str | None, engine: str | None, model: str | None) -> None:
    from sealrun.contracts.project_settings import check_engine_name, check_model_name, check_test_command

    if not task.strip():
        raise click.BadParameter("must not be blank", param_hint="TASK")
    for option, value, check in (
        ("--test", test, check_test_command),
        ("--engine", engine, check_engine_name),
        ("--model", model, check_model_name),
    ):
        try:
            if value is not None:
                check(value)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint=option) from None


def _check_branch(name: str | None, workspace: Path | None) -> None:
    """Reject a branch `name` that the apply could not create. `workspace` is None on a cluster."""
    from sealrun.adapters.git import run_git
    from sealrun.contracts.display import escape_unprintable

    if name is not None:
        is_reserved = name in ("HEAD", "@") or name.startswith("-") or escape_unprintable(name) != name
        check_arguments = ["check-ref-format", f"refs/heads/{name}"]
        if is_reserved or run_git(check_arguments, cwd=Path("/"), check=False).returncode:
            raise click.BadParameter(f"{name!r} is not a valid branch name", param_hint="--branch")
    if workspace is None:
        return
    listing = run_git(
        ["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"], cwd=workspace, check=False
    )
    if listing.returncode:
        raise click.BadParameter(f"{str(workspace)!r} is not in a git repository", param_hint="--branch")
    new_prefix = f"{name or 'sealrun/' + GENERATED_BRANCH}/"
    for existing in listing.stdout.decode(errors="surrogateescape").split():
        if new_prefix.startswith(f"{existing}/") or f"{existing}/".startswith(new_prefix):
            raise click.BadParameter(f"the branch {existing!r} already exists", param_hint="--branch")


@click.command(epilog=format_examples("trust", "trust --workspace ../app"))
@common.workspace_option
def trust(workspace: Path) -> None:
    """Accept the access that a workspace's sealrun.yaml grants.

    Its keys `share`, `readable` and `secrets` widen the sandbox. The acceptance covers this workspace and the
    file's current content.
    """
    from sealrun.adapters.filesystem.state_directory import StateDirectory
    from sealrun.adapters.settings_file import read_settings_file
    from sealrun.adapters.settings_trust import record_trust
    from sealrun.contracts.display import escape_unprintable
    from sealrun.contracts.failures import SealrunError
    from sealrun.hosts.cli.settings_prompts import describe_grants

    file = read_settings_file(workspace)
    if not file.path.exists():
        raise SealrunError("BAD_INPUT", f"{file.path} does not exist")
    if file.settings.get_grants():
        record_trust(StateDirectory.locate(), file)
        click.echo(f"{describe_grants(file)}\nAccepted, until the file is modified.")
    else:
        click.echo(escape_unprintable(f"{file.path} grants nothing, so it needs no acceptance."))

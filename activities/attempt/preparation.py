"""Checkout preparation before the node's process starts: the `setup` command and dependency installation."""

from dataclasses import replace

from sealrun.adapters.checkouts.checkouts import Checkout
from sealrun.adapters.processes.command import run_command
from sealrun.adapters.processes.runner import Runner
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.adapters.threads import run_with_retries
from sealrun.contracts.attempt import Limits
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.run.activity_messages import AttemptRequest

PREPARATION_TIMEOUT_SECONDS = 1800


async def run_setup(
    runner: Runner, checkout: Checkout, process_spec: ProcessSpec, request: AttemptRequest
) -> None:
    """Run `setup` without the node's `env`, `secrets` and `writable`, because later nodes reuse its files."""
    assert request.setup
    process_spec = replace(
        process_spec,
        node_variables={},
        secrets=request.setup_secrets,
        sandbox=process_spec.sandbox and replace(process_spec.sandbox, writable=()),
        limits=Limits(timeout=PREPARATION_TIMEOUT_SECONDS),
    )
    if failure := (await run_command(runner, process_spec, request.setup)).failure:
        raise SealrunError(failure.code, f"setup: {failure.message}")
    await run_with_retries(checkout.cache_setup_output)


async def install_dependencies(
    runner: Runner, checkout: Checkout, process_spec: ProcessSpec
) -> Failure | None:
    """Run the checkout's install commands. Return the first failure, if any."""
    commands = checkout.shared.install_commands if checkout.shared else []
    process_spec = replace(process_spec, limits=Limits(timeout=PREPARATION_TIMEOUT_SECONDS))
    for command in commands:
        failure = (await run_command(runner, process_spec, command)).failure
        await run_with_retries(checkout.restore_tree_files)
        if failure:
            return Failure(
                code=failure.code, message=f"installing dependencies ({command}): {failure.message}"
            )
    return None

"""The Python names that a released manual shows keep their modules and parameters. Only add to the tables."""

import inspect
import pkgutil
from inspect import Parameter

import pytest

CLIENT_METHODS = {
    "start": "graph, inputs=, *, workspace=, run=",
    "wait": "run",
    "follow": "run, *, past_waits=, nodes=",
    "report": "run",
    "runs": "*, limit=, only_waiting=, search=",
    "change": "run, digest=",
    "decide": "run, digest, decision, *, actor=, note=, answer=, sign=",
    "log": "run, node, *, follow=, item=, raw=",
    "cancel": "run",
    "retry": "run, *, node=, graph=, inputs=",
    "rebase": "run",
    "restore": "run, *, keep_edited=",
    "export": "run, receipt",
}
# Names under `sealrun.`, with the released parameters. A trailing `=` marks an optional parameter.
SIGNATURES = {
    "worker:run_worker": "workspaces=, *, policy=, functions=, engines=, config=, stop=, health=, metrics=, "
    "traces=",
    "contracts.failures:SealrunError": "code, message",
    "hosts.client:Client.connect": "home=",
    **{f"hosts.client:Client.{name}": parameters for name, parameters in CLIENT_METHODS.items()},
    "hosts.blocking:BlockingClient": "home=",
    **{f"hosts.blocking:BlockingClient.{name}": parameters for name, parameters in CLIENT_METHODS.items()},
    "hosts.changes:restore": "run, *, home=, workspace=, keep_edited=",
    "hosts.changes:Change.read": "digest",
    "hosts.changes:Change.review": "file",
    "hosts.changes:Change.write_patch": "out",
    "hosts.schedules:Schedules": "client",
    "hosts.schedules:Schedules.add": "name, graph, inputs=, *, workspace=, cron=, every=, timezone=, "
    "replace=",
    "hosts.schedules:Schedules.get": "name",
    "hosts.schedules:Schedules.list": "",
    "hosts.schedules:Schedules.remove": "name",
    "hosts.collecting:collect": "client, older_than=, *, dry_run=, config=",
    "hosts.records.merging:open_merge": "client, merge, *, workspace, run, python=",
    "hosts.records.merging:captured": "report",
    "hosts.records.merging:read_artifact": "store, artifact",
    "hosts.records.merging:count_facts": "merge, workspace",
    "hosts.records.merging:merge_graph": "merge, python=",
    "adapters.engines.engine:Engine.launch": "call",
    "adapters.engines.engine:Engine.logins": "environment, model",
    "adapters.engines.engine:Engine.narrate": "event",
    "adapters.engines.engine:Engine.private_environment": "home",
    "adapters.engines.engine:Engine.user_paths": "environment",
    "adapters.engines.engine:Call.prompt": "*, native_schema=",
    "adapters.engines.engine:Launch": "args, stdin=, env=, files=",
    "adapters.engines.engine:user_folder": "environment, variable, default",
    "adapters.engines.tools:cannot": "request, what, way_out",
    "adapters.engines.tools:native_tools": "request, names",
    "adapters.engines.tools:refuse_rules": "request, *, except_for=",
    "adapters.engines.transcript:Transcript": "request",
    "adapters.engines.transcript:Transcript.read": "event",
    "adapters.engines.transcript:Transcript.say": "text",
    "adapters.engines.transcript:Transcript.interrupt": "",
    "adapters.engines.transcript:Transcript.check_tools": "seen, declared",
    "adapters.engines.transcript:Transcript.fail": "message, code=, *, status=",
    "adapters.engines.transcript:Transcript.abort": "message, code=, *, status=",
    "adapters.engines.transcript:Transcript.finish": "",
    "adapters.engines.transcript:receipt": "*, inputs, outputs, cache_read=, cache_write=, cost=",
    "adapters.engines.notes:said": "text, *, more=",
    "adapters.engines.notes:used": "tool, arguments",
    "adapters.engines.notes:failed": "message",
    "adapters.engines.prompts:inert": "prompt, cwd, escaped_at",
    "adapters.engines.conformance.profiles:Profile": "engine, model, key_variable, environment, read, write, "
    "shell",
    "adapters.engines.conformance.protocols:ToolCall": "name, arguments",
}
# Classes under `sealrun.`, with their members. test_stored_names.py pins all fields of stored models.
MEMBERS = {
    "contracts.graph:Graph": "nodes",
    "contracts.graph:Node": "agent",
    "contracts.graph:Agent": "engine prompt",
    "contracts.report:Report": "run status waiting",
    "contracts.report:Progress": "nodes",
    "contracts.report:RunSummary": "run",
    "contracts.policy:Action": "kind node workspace access engine model executable tools command setup "
    "function writable branch paths prompt decisions",
    "hosts.blocking:BlockingClient": "__enter__ __exit__",
    "hosts.changes:Change": "files earlier digest subject",
    "adapters.engines.engine:Engine": "name provider install tested credentials variables transcript "
    "droppings pieces",
    "adapters.engines.engine:Call": "request home confined",
}


def accepts_released_calls(signature, released_parameters):
    """Return whether `signature` accepts every call that `released_parameters` did."""
    positional, _, keyword_only = (
        part.replace(",", " ").split() for part in released_parameters.partition("*")
    )
    positional_names = [name.rstrip("=") for name in positional]
    all_names = [name.rstrip("=") for name in positional + keyword_only]
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
    actual_positional = [p.name for p in parameters if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
    return (
        actual_positional[: len(positional)] == positional_names
        and set(all_names) <= set(signature.parameters)
        and {p.name for p in parameters if p.default is p.empty} <= set(positional + keyword_only)
    )


@pytest.mark.parametrize("name", SIGNATURES)
def test_documented_callable_accepts_released_parameters(name):
    signature = inspect.signature(pkgutil.resolve_name(f"sealrun.{name}"))

    assert accepts_released_calls(signature, SIGNATURES[name]), f"expected ({SIGNATURES[name]})"


@pytest.mark.parametrize("name", MEMBERS)
def test_documented_class_has_released_members(name):
    documented_class = pkgutil.resolve_name(f"sealrun.{name}")
    annotated = {member for base in documented_class.__mro__ for member in inspect.get_annotations(base)}

    assert set(MEMBERS[name].split()) - annotated - set(dir(documented_class)) == set()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda run, digest=None, *, raw=False: None, True),
        (lambda run, digest=None, added=None, raw=False: None, True),
        (lambda run_id, digest=None, *, raw=False: None, False),
        (lambda run, added=None, digest=None, *, raw=False: None, False),
        (lambda run, digest, *, raw=False: None, False),
        (lambda run, digest=None: None, False),
        (lambda run, digest=None, *, raw=False, added: None, False),
    ],
    ids=["same", "extended", "renamed", "reordered", "default_removed", "removed", "required_added"],
)
def test_incompatible_signature_is_detected(function, expected):
    assert accepts_released_calls(inspect.signature(function), "run, digest=, *, raw=") is expected

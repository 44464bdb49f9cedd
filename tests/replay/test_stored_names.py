"""Stored names never change. A renamed state field would reset silently, and histories would still replay."""

import json
from typing import Literal

import pytest
from pydantic import Field, create_model
from replay.stored_names import SNAPSHOT_DIRECTORY, build_snapshot, collect_root_types, find_incompatibilities

from sealrun.contracts.run.state import RunState

FIRST_SNAPSHOT = json.loads((SNAPSHOT_DIRECTORY / "1.json").read_text())


def check_modified_state(removed=None, **added):
    """Compare the first snapshot with a copy of `RunState` that has another class name and these edits."""
    fields = {name: (f.annotation, f) for name, f in RunState.model_fields.items() if name != removed}
    roots = collect_root_types() | {"type state": [create_model("RenamedState", **fields | added)]}
    return find_incompatibilities(FIRST_SNAPSHOT, build_snapshot(roots))


@pytest.mark.parametrize("path", sorted(SNAPSHOT_DIRECTORY.glob("*.json")), ids=lambda path: path.stem)
def test_stored_names_are_unchanged(path):
    assert find_incompatibilities(json.loads(path.read_text()), build_snapshot(collect_root_types())) == []


def test_renamed_field_is_detected():
    assert check_modified_state("bank", budget_owner=(str | None, None)) == [
        "contracts.state.RunState.bank: the field was renamed or removed"
    ]


def test_renamed_field_with_its_stored_name_as_alias_is_accepted():
    assert check_modified_state("bank", budget_owner=(str | None, Field(None, alias="bank"))) == []


def test_removed_literal_value_is_detected():
    assert check_modified_state(format=(Literal[2], 2)) == [
        "contracts.state.RunState.format: the value 1 was removed"
    ]


def test_added_field_needs_a_default():
    assert check_modified_state(extra=(int, 0)) == []
    assert check_modified_state(extra=(int, ...)) == [
        "contracts.state.RunState.extra: the field is required, but stored data may lack it"
    ]


@pytest.mark.parametrize("root", ["activity breathe", "workflow Graph signal news", "workflow Notification"])
def test_renamed_activity_handler_or_workflow_is_detected(root):
    roots = collect_root_types()
    roots[f"{root}_renamed"] = roots.pop(root)

    errors = find_incompatibilities(FIRST_SNAPSHOT, build_snapshot(roots))

    assert errors == [f"{root}: it was renamed or removed"]

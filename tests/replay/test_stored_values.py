"""Values that the first version stored serialize to the same JSON, so their digests do not change."""

import gzip
import json
from pathlib import Path

import pytest
from temporalio.api.history.v1 import History

from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.run.activity_messages import AttemptRequest, AttemptResponse, ProposeRequest
from sealrun.contracts.run.state import RunState
from support.histories import iter_payloads


def iterate_objects(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_objects(item)


@pytest.fixture(scope="module")
def stored_objects():
    paths = Path(__file__).with_name("histories").glob("1/*.pb.gz")
    histories = [History.FromString(gzip.decompress(path.read_bytes())) for path in paths]
    payloads = [
        p.data for h in histories for p in iter_payloads(h) if p.metadata["encoding"] == b"json/plain"
    ]
    return [stored for payload in payloads for stored in iterate_objects(json.loads(payload))]


@pytest.mark.parametrize(
    ("model", "identifying_key"),
    [
        (RunState, "declared_inputs"),
        (AttemptRecord, "unavailable"),
        (AttemptRequest, "is_fallback"),
        (AttemptResponse, "stopped"),
        (ProposeRequest, "files_limit"),
    ],
)
def test_stored_value_round_trips_unchanged(stored_objects, model, identifying_key):
    examples = [stored for stored in stored_objects if identifying_key in stored]

    assert examples
    for stored in examples:
        assert model.model_validate(stored).model_dump(mode="json") == stored

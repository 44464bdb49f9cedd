"""Entry point that runs one merge stage in an attempt's checkout. Reads JSON on stdin and prints JSON."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from sealrun.contracts.failures import SealrunError
from sealrun.hosts.records import stages
from sealrun.hosts.records.models import Destination, Merge
from sealrun.hosts.records.record_directory import RecordDirectory


def run_stage(stage: str, records: RecordDirectory, arguments: dict[str, Any]) -> Any:
    if stage == "write":
        destination = Destination.model_validate(arguments["destination"])
        return stages.write_target(
            records, destination, arguments["proposal_digest"], os.environ["OBVERSA_ATTEMPT_ID"]
        )
    merge = Merge.model_validate(arguments["merge"])
    if stage == "retention":
        return stages.count_retained_facts(records, merge, arguments.get("read_back"))
    stage_functions = {
        "capture": stages.capture_records,
        "map": stages.check_mappings,
        "propose": stages.compute_proposal_digest,
    }
    return stage_functions[stage](records, merge)


if __name__ == "__main__":
    try:
        result = run_stage(sys.argv[1], RecordDirectory(Path.cwd()), json.load(sys.stdin.buffer))
        sys.stdout.buffer.write(to_json(result))
    except SealrunError as error:
        sys.exit(error.message)

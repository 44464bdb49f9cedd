"""The review and `status` name the files that checks did not get, and those that were discarded."""

from datetime import UTC, datetime

import yaml

from sealrun.contracts.approval import Evidence, Subject
from sealrun.contracts.attempt import MAX_RECORDED_PATHS, AttemptRecord
from sealrun.contracts.change import Tree
from sealrun.contracts.digests import digest_json
from sealrun.contracts.globs import build_glob_matcher
from sealrun.contracts.graph import Node
from sealrun.contracts.report import NodeReport, Report
from sealrun.hosts.cli.report_output import print_report
from sealrun.hosts.report_format import format_proof
from sealrun.hosts.review.rendering import render_template

DIGEST = digest_json("example")
TREE = Tree(snapshot=DIGEST)


def build_record(**fields):
    return AttemptRecord(id=DIGEST, status="completed", tree=TREE.id, started=datetime.now(UTC), **fields)


def build_evidence(node, kind="run", access="read", **fields):
    return Evidence(node=node, kind=kind, access=access, record=build_record(**fields))


def build_formatted_proof(*proof):
    fields = {"run": "run", "execution": "1", "node": "ok", "round": 1, "plan": DIGEST, "workspace": "/w"}
    return format_proof(Subject(**fields, tree=TREE, files=(), proof=proof))


def test_unshared_paths_warning_has_matching_share_line():
    paths = (".env", "locale/[de].mo", 'quoted".mo')

    (warning,) = build_formatted_proof(
        build_evidence("edit", "agent", "write", unshared_paths=("writer-only",)),
        build_evidence("test", unshared_paths=("previous-round",)),
        build_evidence("test", unshared_paths=paths),
        build_evidence("lint", unshared_paths=paths),
    ).warnings

    assert warning.startswith("Ignored paths that the checks did not get (test, lint): .env, ")
    node = Node(run="true", **yaml.safe_load(warning.partition("add: ")[2]))
    assert all(map(build_glob_matcher(node.share), paths))


def test_discarded_files_warning_has_paths_and_hint():
    ignored, dropped = build_formatted_proof(
        build_evidence("edit", "agent", "write", ignored_new_files=("vendor/new.c",)),
        build_evidence("edit", "agent", "write", round=2),
        build_evidence("test", dropped_files=("tests/output.snap",)),
    ).warnings

    assert "(edit): vendor/new.c" in ignored and "git add -f" in ignored
    assert "(test): tests/output.snap" in dropped and "access: write" in dropped


def test_warnings_are_bounded_and_escaped():
    def build_paths(node_index):
        return tuple(f"\x1b[2J\n{node_index}-{index}" + "x" * 4000 for index in range(MAX_RECORDED_PATHS))

    proof = build_formatted_proof(
        *(build_evidence(f"test{n}", unshared_paths=build_paths(n)) for n in range(50))
    )

    text = "".join(proof.warnings)
    assert text.isprintable() and len(text) < 10_000
    assert "at least 90 more" in text and "47 more like this" in text


def test_long_variables_do_not_hide_the_command():
    (line,) = build_formatted_proof(build_evidence("test", command=f"TEXT={'x' * 500} make test")).lines

    assert "make test" in line.text and len(line.text) < 300


def test_status_and_page_display_command_and_files(capsys):
    record = build_record(command="echo <b>", unshared_paths=(".env",), dropped_files=("<i>\u202e.snap",))
    node = NodeReport(kind="run", status="completed", attempts=(record,))

    print_report(Report(run="run", status="completed", nodes={"test": node}), as_json=False)
    page = render_template("attempt.html", attempt=record, node_kind=node.kind).body.decode()

    status = capsys.readouterr().out
    assert all(text in status for text in ("echo <b>", 'share: [".env"]', "<i>\\u202e.snap"))
    assert all(text in page for text in ("echo &lt;b&gt;", ".env", "&lt;i&gt;\\u202e.snap"))

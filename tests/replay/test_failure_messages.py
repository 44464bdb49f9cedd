"""Failure messages that workflow code builds keep their released wording.

A template can read a node's failure message, and the digest of a question covers its rendered text. After a
rewording, a replay would compute another digest, and reject the answer that the history contains.
"""

import ast
import io
import tarfile

import pytest

from support.releases import RELEASED_COMMITS, REPOSITORY_ROOT, read_commit_archive


def list_strings(node):
    constants = (child.value for child in ast.walk(node) if isinstance(child, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def list_failure_strings(path, source):
    """Return the literal parts of the failures that `source` builds. The budget returns its messages."""
    strings = set()
    for node in ast.walk(ast.parse(source)):
        is_failure = isinstance(node, ast.Call) and ast.unparse(node.func) in ("Failure", "SealrunError")
        if is_failure or (isinstance(node, ast.Return) and path.endswith("budget.py")):
            strings |= list_strings(node)
    return strings


def is_workflow_code(path):
    return path.endswith(("/budget.py", "/evaluation.py")) or (
        path.startswith("workflows/") and path.endswith(".py")
    )


@pytest.mark.parametrize("commit", RELEASED_COMMITS.values())
def test_released_failure_messages_are_unchanged(commit):
    with tarfile.open(fileobj=io.BytesIO(read_commit_archive(commit))) as archive:
        released_strings = {
            string
            for path in filter(is_workflow_code, archive.getnames())
            for string in list_failure_strings(path, archive.extractfile(path).read())
        }
    current_paths = [*REPOSITORY_ROOT.glob("workflows/**/*.py"), *REPOSITORY_ROOT.glob("contracts/**/*.py")]
    current_strings = set().union(*(list_strings(ast.parse(path.read_text())) for path in current_paths))

    assert "nobody decided before the request expired" in released_strings
    assert released_strings - current_strings == set()

"""Restrictions that the CLIs have no option for: prompt escaping, the shell hook and the MCP file tools."""

import json
import subprocess
import sys

import pytest

from sealrun.adapters.engines.builtin import file_tools
from sealrun.adapters.engines.builtin.shell_hook import is_command_allowed
from sealrun.adapters.engines.conformance.scenario_context import write_text_files
from sealrun.adapters.engines.prompts import inert


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("@property a@b.org @types/node @@ -1 +1 @@ /x", "@property a@b.org @types/node @@ -1 +1 @@ /x"),
        ('@src/a.py (@"my notes.txt") @SRC, x@src', '%src/a.py (%"my notes.txt") %SRC, x%src'),
        ("@/etc/passwd @~/x @./x @no/../src @\\src", "%/etc/passwd %~/x %./x %no/../src %\\src"),
        (" \n/init", "Task:\n \n/init"),
    ],
)
def test_prompt_escapes_only_file_mentions_and_slash_commands(tmp_path, prompt, expected):
    write_text_files(tmp_path, {"src/a.py": "", "my notes.txt": ""})
    assert inert(prompt, tmp_path, "%") == expected


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("pytest", True),
        ("pytest -k 'a; b' 2>&1 && git diff", True),
        ("pytestx", False),
        ("git diff --stat", False),
        ("pytest | cat x", False),
        ("pytest # \ncat x", False),
        ("pytest & (cat x)", False),
        ('pytest "$(cat x)"', False),
        ("pytest `cat x`", False),
        ("pytest 'open", False),
    ],
)
def test_shell_hook_requires_rule_for_every_command(command, allowed):
    assert is_command_allowed(command, ["pytest *", "git diff"]) == allowed


def test_file_tools_reject_outside_paths_and_truncate_output(tmp_path):
    write_text_files(
        tmp_path, {"secret": "needle", "in/src/a.py": "one\nneedle\n", "in/long": "line\n" * 3000}
    )
    (tmp_path / "in/link").symlink_to(tmp_path / "secret")
    calls = [
        ("read_file", {"path": "src/a.py", "first_line": 2}, "2\tneedle"),
        ("search_files", {"regex": "need+le"}, "src/a.py:2:needle"),
        ("read_file", {"path": "link"}, "outside the project"),
        ("read_file", {"path": "../secret"}, "outside the project"),
        ("read_file", {"path": "long"}, "2000\tline\n[cut: there is more]"),
        ("list_files", {}, "KeyError: 'list_files'"),
    ]
    requests = [{"id": 1, "method": "tools/call", "params": {"name": n, "arguments": a}} for n, a, _ in calls]
    output = subprocess.check_output(
        [sys.executable, "-IS", file_tools.__file__, tmp_path / "in", "read_file", "search_files"],
        input="\n".join(map(json.dumps, requests)),
        text=True,
    )
    texts = [json.loads(line)["result"]["content"][0]["text"] for line in output.splitlines()]
    assert texts[1] == calls[1][2]
    assert all(
        text.endswith(expected_suffix) for text, (*_, expected_suffix) in zip(texts, calls, strict=True)
    )

"""A Claude Code PreToolUse hook that enforces shell rules, which it otherwise skips for `cat`, `ls`, etc.

It runs as `python -c SOURCE PATTERN...`. It can only deny a command: Claude Code's rules still apply.
"""

import json
import re
import shlex
import sys

_DENY_EXIT_CODE = 2


def is_command_allowed(command: str, patterns: list[str]) -> bool:
    """Return whether every command in a list or pipeline matches a pattern, with no command substitution."""
    if re.search(r"`|[$<>]\(", command):
        return False
    lexer = shlex.shlex(re.sub(r"\d?>&\d\b", "", command), posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip(";&|()\n"):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return False
    return all(any(_matches_pattern(" ".join(words), p) for p in patterns) for words in commands if words)


def _matches_pattern(command: str, pattern: str) -> bool:
    pattern = re.sub(r"""["']""", "", re.sub(r":\*$", " *", pattern))
    regex = ".*".join(map(re.escape, pattern.split("*")))
    return command == pattern.removesuffix(" *") or re.fullmatch(regex, command, re.DOTALL) is not None


if __name__ == "__main__":
    requested_command = json.load(sys.stdin.buffer)["tool_input"]["command"]
    if not is_command_allowed(requested_command, sys.argv[1:]):
        print(f"Only these commands are allowed: {', '.join(sys.argv[1:])}", file=sys.stderr)
        sys.exit(_DENY_EXIT_CODE)

"""An MCP server that reads and searches one directory, for a CLI that would otherwise need its shell.

It is copied to `Call.home` and run as `python file_tools.py DIRECTORY TOOL...`, so it cannot import sealrun.
"""

import contextlib
import fnmatch
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_MAX_LINES, _MAX_OUTPUT_CHARACTERS, _MAX_MATCH_CHARACTERS = 2000, 60_000, 2000


class FileTools:
    """The MCP tools. The public methods' names, parameters and docstrings are sent to the model."""

    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)

    def read_file(self, path: str, first_line: int = 1) -> Iterable[str]:
        """Reads a file of the project, with line numbers. A long one is cut: go on with first_line."""
        lines = itertools.islice(enumerate(self._read_lines(path), 1), max(first_line, 1) - 1, None)
        return (f"{number}\t{line}" for number, line in lines)

    def list_files(self, path: str = ".", glob: str = "*") -> Iterator[str]:
        """Lists the project's files under path, at any depth, whose name or path matches glob."""
        start = self._resolve_path(path)
        if os.path.isfile(start):
            yield os.path.relpath(start, self.root)
        for directory, subdirectories, names in os.walk(start):
            subdirectories[:] = sorted(set(subdirectories) - {".git", "node_modules", ".venv"})
            for name in sorted(names):
                relative_path = os.path.relpath(os.path.join(directory, name), self.root)
                if any(fnmatch.fnmatch(text, glob.replace("**/", "*")) for text in (name, relative_path)):
                    yield relative_path

    def search_files(self, regex: str, path: str = ".", glob: str = "*") -> Iterator[str]:
        """Finds the lines that match a Python regular expression, in the files that list_files gives."""
        pattern = re.compile(regex)
        for name in self.list_files(path, glob):
            try:
                for number, line in enumerate(self._read_lines(name), 1):
                    if pattern.search(line):
                        yield f"{name}:{number}:{line[:_MAX_MATCH_CHARACTERS]}"
            except (OSError, ValueError):
                continue

    def _read_lines(self, path: str) -> Iterator[str]:
        if not os.path.isfile(real_path := self._resolve_path(path)):
            raise ValueError(f"{path} is not a file")
        with open(real_path, "rb") as file:
            if b"\0" in file.peek(1):
                raise ValueError(f"{path} is binary")
            for line in file:
                yield line.decode(errors="replace").rstrip("\n")

    def _resolve_path(self, path: str) -> str:
        real_path = os.path.realpath(os.path.join(self.root, path))
        if os.path.commonpath([real_path, self.root]) != self.root:
            raise ValueError(f"{path} is outside the project")
        return real_path


Tools = dict[str, Callable[..., Iterable[str]]]


def _describe_tool(name: str, tool: Any) -> dict[str, Any]:
    types = {key: kind for key, kind in tool.__annotations__.items() if key != "return"}
    schema = {
        "type": "object",
        "properties": {key: {"type": "integer" if kind is int else "string"} for key, kind in types.items()},
        "required": list(types)[: len(types) - len(tool.__defaults__)],
    }
    hints = {"readOnlyHint": True, "openWorldHint": False}
    return {"name": name, "description": tool.__doc__, "inputSchema": schema, "annotations": hints}


def _truncate_output(lines: Iterable[str]) -> str:
    output_lines: list[str] = []
    remaining_characters = _MAX_OUTPUT_CHARACTERS
    for line in lines:
        if (
            len(output_lines) == _MAX_LINES
            or (output_lines and len(line) > remaining_characters)
            or remaining_characters <= 0
        ):
            output_lines.append("[cut: there is more]")
            break
        is_too_long = len(line) > remaining_characters
        output_lines.append(f"{line[:remaining_characters]}[cut]" if is_too_long else line)
        remaining_characters -= len(line)
    return "\n".join(output_lines).encode(errors="replace").decode() or "[nothing]"


def _handle_request(tools: Tools, method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "files", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **server}}
    if method == "tools/list":
        return {"result": {"tools": [_describe_tool(name, tool) for name, tool in tools.items()]}}
    if method == "tools/call":
        try:
            text, is_error = _truncate_output(tools[params["name"]](**params.get("arguments") or {})), False
        except (OSError, ValueError, TypeError, KeyError, re.error) as error:
            text, is_error = f"{type(error).__name__}: {error}", True
        return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}
    return {"result": {}} if method == "ping" else {"error": {"code": -32601, "message": "no such method"}}


def serve_tools(root: str, *names: str) -> None:
    tools: Tools = {name: getattr(FileTools(root), name) for name in names}
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "id" in message and "method" in message:
            response = _handle_request(tools, message["method"], message.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **response}), flush=True)


if __name__ == "__main__":
    # Leave the process group that Codex created: at exit it waits 2 seconds unless that group is empty.
    with contextlib.suppress(OSError):
        os.setpgid(0, os.getpgid(os.getppid()))
    serve_tools(*sys.argv[1:])

"""A test workspace, and builders for graphs that run on it with scripted engines."""

import hashlib
import json
import subprocess

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from support.process_identity import PRINT_PROCESS_IDENTITY, find_host_pid


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.path = directory / "project"
        self.outside = directory / "outside"
        self.path.mkdir()
        self.outside.mkdir()
        self.write({"a.txt": "one\n", "b.txt": "two\n"})
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "Tests")
        self.git("config", "user.email", "tests@example.invalid")
        self.commit()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def read(self, name):
        return (self.path / name).read_text()

    def hash_file(self, name):
        return "sha256:" + hashlib.sha256((self.path / name).read_bytes()).hexdigest()

    def git(self, *args, **options):
        result = subprocess.run(
            ["git", *args], cwd=self.path, check=True, capture_output=True, text=True, **options
        )
        return result.stdout

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "Save")

    def build_lane(self, name, *steps, engine="claude"):
        """Return a scripted lane that logs each launch under `name`. Its node needs `writable=[outside]`."""
        logged_steps = [
            {**step, "shell": f"{self.format_launch_logger(name)}; {step.get('shell', ':')}"}
            for step in steps
        ]
        executable = write_scripted_cli(self.directory / "bin" / name, logged_steps, dialect=engine)
        return {"engine": engine, "model": name, "executable": str(executable)}

    def build_agent(self, name, *steps, prompt="Work.", engine="claude", fallback=None, **keys):
        agent = {**self.build_lane(name, *steps, engine=engine), "prompt": prompt}
        agent |= {"fallback": fallback} if fallback else {}
        return {"agent": agent, "writable": [str(self.outside)], **keys}

    def build_writer(self, name, files, **keys):
        return self.build_agent(name, {"write": files, "text": "Done."}, access="write", **keys)

    def build_command(self, name, script=":", **keys):
        """Return a command node that logs each launch under `name`."""
        return {
            "run": f"{self.format_launch_logger(name)}; {script}",
            "writable": [str(self.outside)],
            **keys,
        }

    def format_launch_logger(self, name):
        return f"{PRINT_PROCESS_IDENTITY} >> {self.outside}/{name}"

    def list_launches(self, name):
        """Return the pid of each launch logged under `name`, in this process's PID namespace."""
        path = self.outside / name
        return [find_host_pid(line) for line in path.read_text().split()] if path.exists() else []

    def build_apply_nodes(self, files=None, approve=None, apply=None, **nodes):
        """Return the nodes of an edit, test, approve and apply graph. `nodes` adds or replaces nodes."""
        return {
            "edit": nodes.get("edit") or self.build_writer("edit", files or {"a.txt": "fixed\n"}),
            "test": self.build_command("test", needs=["edit"]),
            "ok": {"needs": ["test"], "approve": approve or {}},
            "land": {"needs": ["ok"], "apply": apply or {}},
            **nodes,
        }

    def write_graph(self, nodes, **keys):
        path = self.directory / "graph.json"
        path.write_text(json.dumps({"nodes": nodes, **keys}))
        return path

    async def start(self, client, nodes, input_values=None, **keys):
        return await client.start({"nodes": nodes, **keys}, input_values, workspace=self.path)

    async def run(self, client, nodes, input_values=None, **keys):
        """Start a run, and return its report once it ends or waits."""
        return await client.wait(await self.start(client, nodes, input_values, **keys))


async def decide_and_wait(client, report, decision="approve", **options):
    assert report.waiting, report.failure
    await client.decide(report.run, report.waiting[0].digest, decision, **options)
    return await client.wait(report.run)


async def read_log(client, run, node, **options):
    return b"".join([chunk async for chunk in client.log(run, node, **options)])

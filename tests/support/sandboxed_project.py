"""A project with ignored files and a separate home directory, whose commands run in real attempts."""

from support.projects import Project
from support.workspaces import read_directory, run_shell

IGNORE_RULES = "node_modules/\nbuild/\n*.o\n.env\ndata/\n*.mo\n*.log\nprogram\n"


class SandboxedProject(Project):
    def __init__(self, directory, client, backend):
        super().__init__(directory)
        self.client, self.backend, self.home = client, backend, directory / "home"
        self.home.mkdir()
        self.write({".gitignore": IGNORE_RULES})
        self.commit()

    def run_in_terminal(self, script):
        return run_shell(self.path, script)

    def read_user_files(self):
        return read_directory(self.path), read_directory(self.home)

    async def run_nodes(self, nodes, **graph_keys):
        """Run `nodes` as a chain, in which each node needs the previous one."""
        names = list(nodes)
        nodes = {name: {**nodes[name], "needs": names[:index][-1:]} for index, name in enumerate(names)}
        return await self.run(self.client, nodes, **graph_keys)

    async def run_check(self, script, edit=None, node_keys=None, **graph_keys):
        """Return the attempt record of `script`, which runs after a writer node has run `edit`."""
        nodes = {"edit": {"run": edit, "access": "write"}} if edit else {}
        report = await self.run_nodes({**nodes, "check": {"run": script, **(node_keys or {})}}, **graph_keys)
        assert report.nodes["check"].attempts, report.failure
        return report.nodes["check"].attempts[-1]

    async def read_output(self, script, edit=None, **keys):
        record = await self.run_check(script, edit, **keys)
        assert record.failure is None, record.failure.message
        assert record.sandbox == self.backend
        return record.result["stdout"]

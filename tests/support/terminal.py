"""Run the `sealrun` command on a pseudoterminal."""

import os
import pty
import select
import subprocess
import time

from support.cli_harness import SEALRUN_EXECUTABLE


class Terminal:
    def __init__(self, harness, *args, env=None):
        self.master_fd, slave_fd = pty.openpty()
        env = harness.env | {"TERM": "xterm", "COLUMNS": "120"} | (env or {})
        self.process = subprocess.Popen(
            [SEALRUN_EXECUTABLE, *map(str, args)], env=env, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd
        )
        os.close(slave_fd)
        self.output = ""

    def expect(self, text):
        start_offset, deadline = len(self.output), time.monotonic() + 60
        while text not in self.output[start_offset:]:
            assert time.monotonic() < deadline, self.output
            if select.select([self.master_fd], [], [], 1)[0]:
                self.output += os.read(self.master_fd, 65536).decode(errors="replace")

    def type(self, line):
        os.write(self.master_fd, line.encode() + b"\n")

"""The long-lived supervisor processes between a worker and its attempts.

    worker ─ zygote ─ supervisor ─ launcher ─ command

The zygote forks a supervisor for each set of sandbox rules in use. The supervisor stays outside the sandbox,
enforces the timeout and terminates the process tree. Its launcher enters the sandbox once and then spawns
commands sequentially, so a warm start costs one `posix_spawn`. All three are subreapers: if one dies, its
parent adopts the orphans. Under the `namespaces` backend the launcher starts each command through a child
process, which creates the mounts and remains as PID 1.

This package runs under `python -I -S`: use only the standard library and relative imports.
"""

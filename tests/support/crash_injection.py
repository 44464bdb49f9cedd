"""Crash injection: run a function in a child process, and send it SIGKILL at a chosen call."""

import ctypes
import itertools
import os
import signal
import traceback

from sealrun.adapters.filesystem import syscalls

_PTRACE_TRACEME, _PTRACE_SYSCALL = 0, 24
_DISK_WRITE_FUNCTIONS = ("write", "rename", "link", "unlink", "mkdir", "rmdir", "symlink", "fchmod", "fsync")


def run_in_child(action):
    if pid := os.fork():
        return pid
    try:
        action()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def was_killed(wait_status):
    assert os.waitstatus_to_exitcode(wait_status) in (0, -signal.SIGKILL)
    return os.WIFSIGNALED(wait_status)


def kill_at_disk_write(call_index, action):
    """Kill the child before disk write or flush number `call_index`. Return False if it exits first."""
    call_counter = itertools.count()

    def wrap_with_kill(original):
        def wrapper(*args, **kwargs):
            if next(call_counter) == call_index:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*args, **kwargs)

        return wrapper

    def run_child():
        for owner, name in [(syscalls, "_rename_with_flag"), *((os, name) for name in _DISK_WRITE_FUNCTIONS)]:
            setattr(owner, name, wrap_with_kill(getattr(owner, name)))
        action()

    return was_killed(os.waitpid(run_in_child(run_child), 0)[1])


def kill_at_system_call(call_index, action):
    """Kill the child on entry to system call number `call_index`, using ptrace. Linux only."""
    ptrace = ctypes.CDLL(None).ptrace

    def run_child():
        assert ptrace(_PTRACE_TRACEME, 0, None, None) == 0
        os.kill(os.getpid(), signal.SIGSTOP)
        action()

    pid = run_in_child(run_child)
    wait_status = os.waitpid(pid, 0)[1]
    for _ in range(2 * call_index + 1):  # Each system call stops the child twice: on entry and on exit.
        if not os.WIFSTOPPED(wait_status):
            break
        ptrace(_PTRACE_SYSCALL, pid, None, None)
        wait_status = os.waitpid(pid, 0)[1]
    if os.WIFSTOPPED(wait_status):
        os.kill(pid, signal.SIGKILL)
        wait_status = os.waitpid(pid, 0)[1]
    return was_killed(wait_status)

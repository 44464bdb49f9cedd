"""The launcher process, parent of each command. It runs inside the sandbox, so it stores no secrets."""

import errno
import os
import signal
import socket

from . import kernel, landlock, namespaces, seccomp
from .wire import Mount, SandboxRules, SpawnRequest, close_fds, receive_message, send_message

_SIGNALS = tuple(int(number) for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})

Message = tuple[object, ...]


def run_launcher(
    supervisor_channel: socket.socket,
    rules: SandboxRules | None,
    port_ruleset_fd: int | None,
    subreaper: bool,
) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    if subreaper:
        kernel.become_subreaper("sealrun-launcher")
    try:
        listener_fds = _enter_sandbox(rules, port_ruleset_fd) if rules else []
    except OSError as error:
        send_message(supervisor_channel, ("failed", "confine", error.errno))
        return
    send_message(supervisor_channel, ("ready",), listener_fds)
    close_fds(listener_fds)
    run_request = _run_in_namespaces if rules and rules.uses_namespaces else _run_command
    while True:
        (kind, *request_fields), fds = receive_message(supervisor_channel)
        if kind == "closed":
            return
        send_message(supervisor_channel, run_request(supervisor_channel, SpawnRequest(*request_fields), fds))


def _enter_sandbox(rules: SandboxRules, port_ruleset_fd: int | None) -> list[int]:
    if rules.uses_namespaces:
        namespaces.enter_user_namespace()
        if rules.abi >= landlock.ABI_SCOPES:
            landlock.enforce_ruleset(landlock.create_scope_ruleset())
        supervised_calls: tuple[str, ...] = ("connect",)  # A read-only mount does not prevent connecting.
    else:
        file_ruleset_fd = landlock.create_file_ruleset(rules)
        kernel.drop_privileges()
        landlock.enforce_ruleset(file_ruleset_fd)
        socket_calls = ("connect",) if rules.abi < landlock.ABI_UNIX_SOCKETS else ()
        supervised_calls = (*seccomp.METADATA_CALLS, *socket_calls)
    if port_ruleset_fd is not None:
        # Last, since each further layer would copy its 65,000 rules.
        landlock.enforce_ruleset(port_ruleset_fd)
    return seccomp.install_filter(supervised_calls) if os.uname().machine in seccomp.ARCHITECTURES else []


def _run_in_namespaces(supervisor_channel: socket.socket, request: SpawnRequest, fds: list[int]) -> Message:
    """Call `_run_command` in a child that is PID 1. Return after it has exited and its mounts are removed."""
    parent_end, child_end = socket.socketpair()
    with parent_end, child_end:
        try:
            if not (pid := namespaces.fork_into_namespaces()):
                try:
                    send_message(child_end, _run_as_init(supervisor_channel, request, fds))
                finally:
                    os._exit(0)
        except OSError as error:
            return ("failed", "confine", error.errno)
        finally:
            close_fds(fds)
        child_end.close()
        os.waitpid(pid, 0)
        message, _ = receive_message(parent_end)
    return ("empty",) if message == ("closed",) else message


def _run_as_init(supervisor_channel: socket.socket, request: SpawnRequest, fds: list[int]) -> Message:
    try:
        namespaces.apply_mounts([Mount(*fields) for fields in request.mounts])
        kernel.drop_privileges()
        kernel.set_parent_death_signal(signal.SIGKILL)
    except OSError as error:
        return ("failed", f"mount {error.filename or '/'}", error.errno)
    return _run_command(supervisor_channel, request, fds)


def _run_command(supervisor_channel: socket.socket, request: SpawnRequest, fds: list[int]) -> Message:
    """Run `request`, and return its final message after all of its processes have exited."""
    step = "chdir"
    try:
        os.chdir(request.cwd)
        step = "spawn"
        pid = _spawn_command(request, fds)
    except OSError as error:
        return ("failed", step, error.errno)
    finally:
        close_fds(fds)
        os.chdir("/")
    send_message(supervisor_channel, ("started", pid))
    while (wait_result := os.wait())[0] != pid:
        pass
    exit_code = os.waitstatus_to_exitcode(wait_result[1])
    if _reap_children(os.WNOHANG):
        return ("exited", exit_code, True)
    send_message(supervisor_channel, ("exited", exit_code, False))
    _reap_children(0)
    return ("empty",)


def _spawn_command(request: SpawnRequest, fds: list[int]) -> int:
    return os.posix_spawn(
        _find_executable(request.argv[0], request.env["PATH"]),
        request.argv,
        request.env,
        file_actions=[(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(fds)],
        setpgroup=0,
        setsigmask=(),
        setsigdef=_SIGNALS,
    )


def _find_executable(name: str, search_path: str) -> str:
    if "/" in name:
        return name
    for directory in search_path.split(":"):
        path = f"{directory or '.'}/{name}"
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    raise OSError(errno.ENOENT, "not on PATH")


def _reap_children(flags: int) -> bool:
    """Reap children, and return whether none remains. For a subreaper that implies no descendants."""
    try:
        while os.waitpid(-1, flags)[0]:
            pass
    except ChildProcessError:
        return True
    return False

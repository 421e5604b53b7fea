"""Run graphdiff's command, and its worker, in forks of a process that has imported them and torch once.

Importing torch takes seconds, which most tests would otherwise spend for each command. A fork still has the caller's
own streams, folder and environment. Hooks, the Action and the tests of start-up run a fresh Python.
"""

import contextlib
import io
import marshal
import os
import socket
import sys

_CRASHED = 70
_CLIENT = f"import sys; sys.path.append({os.path.dirname(__file__)!r}); import fork_server; fork_server.ask"


def python_settings(environment):
    return {name: value for name, value in environment.items() if name.startswith("PYTHON")}


class ForkServer:
    """It starts with the first command, and ends with this process."""

    def __init__(self):
        self._settings, self._process = python_settings(os.environ), None

    def command(self, environment):
        """Return the words that stand for `graphdiff`. What Python reads as it starts needs a fresh process."""
        if sys.platform != "linux" or os.environ.get("NO_FORK") or python_settings(environment) != self._settings:
            return [sys.executable, "-m", "graphdiff"]
        if not self._process:
            self._start()
        return [sys.executable, "-B", "-I", "-S", "-c", f"{_CLIENT}({self._address!r}, 'command')"]

    def _start(self):
        import atexit
        import subprocess
        import tempfile

        exits = contextlib.ExitStack()
        atexit.register(exits.close)
        self._address = os.path.join(exits.enter_context(tempfile.TemporaryDirectory()), "socket")
        with socket.create_server(self._address, family=socket.AF_UNIX) as listener:
            command = [sys.executable, "-B", "-P", "-u", __file__, str(listener.fileno())]
            self._process = exits.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
            )


def ask(address, role):
    """Let a fork take this process's place, and exit with its code."""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(marshal.dumps((role, sys.argv[1:], os.getcwd(), dict(os.environ))))
        server.shutdown(socket.SHUT_WR)
        code = server.recv(1)
    os._exit(code[0] if code else _CRASHED)


def _serve(listener):
    import gc
    import importlib
    import select
    import signal

    from graphdiff.record import worker_client

    own = ("cli.app", "cli.refresh", "gate.command", "record.worker", "record.torch.entry")
    for name in (*(f"graphdiff.{name}" for name in own), "onnx", "deepdiff", "pydot", "jinja2", "filelock"):
        with contextlib.suppress(ModuleNotFoundError):  # torch is optional
            importlib.import_module(name)
    worker_client._PROGRAM = ["-S", "-c", f"{_CLIENT}({listener.getsockname()!r}, 'worker')"]
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that finished forks need no waiting for
    while 0 not in select.select([0, listener], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                try:
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    client.sendall(bytes([_take_over(client)]))
                finally:
                    os._exit(0)
    os._exit(0)


def _take_over(client):
    import tempfile
    import traceback

    from graphdiff import cli
    from graphdiff.record import worker

    for target, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    sys.stdin = os.fdopen(0, closefd=False)  # the server's own streams remember what kind of file they had
    sys.stdout = sys.__stdout__ = io.TextIOWrapper(io.FileIO(1, "w", closefd=False), write_through=True)
    sys.stderr = sys.__stderr__ = io.TextIOWrapper(io.FileIO(2, "w", closefd=False), write_through=True)
    role, arguments, folder, environment = marshal.loads(b"".join(iter(lambda: client.recv(1 << 16), b"")))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    try:
        if role == "worker":
            os.setsid()
            sys.argv[:] = ["-c"]
            worker.main(*arguments)
        sys.argv[:] = ["graphdiff", *arguments]
        cli.main()
    except SystemExit as ending:
        return ending.code or 0
    except Exception:
        traceback.print_exc()
        return _CRASHED
    return 0


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))

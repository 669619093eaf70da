"""Starts `python -m sutler` by forking a process that has already imported it, which saves most of a start.

The result is still a process of its own, with its own streams, folder and variables. Heavy tests start Sutler plainly.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback

# Programs of their own, another system's module, and those with libraries that start threads.
NOT_PRELOADED = ("sandbox.inside", "written_tools.runtime", "process.reaper_windows", "discovery.search", "__main__")
LIBRARIES = ("httpx2", "jmespath", "jsonschema_rs", "rich.console", "rich.table", "typer._adapters", "uvloop")
LIBRARIES += ("anyio._backends._asyncio", "ctypes", "webencodings", "yaml12")
_starting = threading.Lock()
_address = None


class Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, argv, *, env, cwd, stdin=0, stdout=1, stderr=2, bufsize=-1, start_new_session=False):
        self.args, self.returncode, self.stdin, self.stdout, self.stderr = argv, None, None, None, None
        self._status, reporting = socket.socketpair()
        theirs = [reporting.detach()]
        for name, stream in (("stdin", stdin), ("stdout", stdout), ("stderr", stderr)):
            if stream == subprocess.PIPE:
                ours, far = os.pipe()[:: -1 if name == "stdin" else 1]
                setattr(self, name, os.fdopen(ours, "wb" if name == "stdin" else "rb", bufsize))
            elif stream == subprocess.DEVNULL:
                far = os.open(os.devnull, os.O_RDWR)
            else:
                far = os.dup(stream if isinstance(stream, int) else stream.fileno())
            theirs.append(far)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as requests:
            requests.connect(server_address())
            socket.send_fds(requests, [b"!"], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        self._status.sendall(json.dumps([argv[3:], env, str(cwd), start_new_session]).encode() + b"\n")
        self.pid = self._number()

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._status], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = self._number()
            self._status.close()
        return self.returncode

    def poll(self):
        try:
            return self.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def send_signal(self, number):
        try:
            if self.poll() is None:
                os.kill(self.pid, number)
        except ProcessLookupError:
            self.wait()

    terminate = functools.partialmethod(send_signal, signal.SIGTERM)
    kill = functools.partialmethod(send_signal, signal.SIGKILL)

    def _number(self):
        return int.from_bytes(self._status.recv(4, socket.MSG_WAITALL), signed=True)


def server_address(shared=None):
    """The first call starts the server, which ends when this process does, unless it names one that is `shared`."""
    global _address
    with _starting:
        _address = _address or shared or _start_server()
    return _address


def _start_server():
    folder = tempfile.TemporaryDirectory(prefix="preloaded-")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as requests:
        requests.bind(f"{folder.name}/socket")
        ends = {"stdin": subprocess.PIPE, "stdout": requests}
        server = subprocess.Popen([sys.executable, "-P", __file__], env={"LANG": "C.UTF-8"}, **ends)
        atexit.register(lambda: (server.stdin.close(), server.wait(), folder.cleanup()))
        return requests.getsockname()


def _serve():
    """Requests arrive on standard output, which is a socket, until standard input ends."""
    gc.disable()
    import sutler

    own = (module.name for module in pkgutil.walk_packages(sutler.__path__, "sutler."))
    for name in (*LIBRARIES, *(name for name in own if not name.removeprefix("sutler.").startswith(NOT_PRELOADED))):
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(1))
    while 0 not in select.select([0, requests], [], [])[0]:
        descriptors = socket.recv_fds(requests, 1, 4)[1]
        if not os.fork():
            requests.close()
            _start_and_report(socket.socket(fileno=descriptors[0]), descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _start_and_report(status, streams):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with status.makefile("rb") as request:
        words, env, cwd, new_session = json.loads(request.readline())
    pid = os.fork()
    for number, stream in enumerate(streams):
        if not pid:
            os.dup2(stream, number)
        os.close(stream)
    if not pid:
        status.close()
        if new_session:
            os.setsid()
        os._exit(_run(words, env, cwd))
    os.closerange(0, 3)
    try:
        status.sendall(pid.to_bytes(4))
        status.sendall(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]).to_bytes(4, signed=True))
    finally:
        os._exit(0)


def _run(words, env, cwd):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:], sys.path[:0] = words, [cwd]
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    try:
        runpy.run_module("sutler", run_name="__main__", alter_sys=True)
    except SystemExit as end:
        return end.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
    return 0


if __name__ == "__main__":
    _serve()

"""A back end is used only if a program confined by it has just, or earlier since boot, failed to read a canary."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sutler import __version__
from sutler.core.access import INTERNET
from sutler.core.errors import SutlerError
from sutler.core.text import summary
from sutler.system.files import write_atomically
from sutler.system.home import Home
from sutler.system.launch import Confinement, Launch
from sutler.system.programs import find_program
from sutler.system.sandbox.backend import PORT_RULES_ABI, Backend, Name

if TYPE_CHECKING:
    from sutler.system.sandbox.builder import Builder

TEST_SECONDS = 20
CANDIDATES: dict[str, tuple[Name, ...]] = {"linux": ("bubblewrap", "landlock"), "darwin": ("seatbelt",)}
PROBE = """
import _socket, sys
def works(action):
    try:
        action()
    except OSError:
        return False
    return True
canary, port = sys.argv[1:]
open("own", "w").close()
print(works(lambda: open(canary)), works(lambda: open(canary, "a")), end=" ")
print(port != "0" and works(lambda: _socket.socket().connect((b"127.0.0.1", int(port)))))
"""


def choose(home: Home, wanted: str, builder: Callable[[], "Builder"]) -> Backend:
    """A back end that the owner named is tested too, and nothing takes its place."""
    if wanted == "none":
        return Backend("none", 'The setting `sandbox` is "none".')
    reasons: list[str] = []
    for name in CANDIDATES.get(sys.platform, ()):
        if wanted in ("auto", name):
            backend = _candidate(name, " ".join([*reasons, f"{name} passed the self-test."]))
            if not (fault := _missing(backend) or _tested(backend, home, builder)):
                return backend
            reasons.append(f"{name} cannot be used: {fault}.")
    return Backend("none", " ".join(reasons) or f"This system has no {'back end' if wanted == 'auto' else wanted}.")


def _candidate(name: Name, why: str) -> Backend:
    if name == "seatbelt":
        return Backend(name, why)
    from sutler.system.sandbox.landlock import kernel_abi

    # The system's own copy comes first: it is the one that AppArmor knows.
    program = find_program("bwrap", f"/usr/bin{os.pathsep}{os.environ.get('PATH', '')}")
    return Backend(name, why, kernel_abi(), str(program or "") if name == "bubblewrap" else "")


def _missing(backend: Backend) -> str:
    from sutler.system.sandbox import seccomp

    if backend.name == "bubblewrap" and not backend.program:
        return "it is not installed (the package is named bubblewrap)"
    if backend.name == "landlock" and not (backend.abi and seccomp.supported()):
        return "this kernel, container or processor does not offer it"
    return ""


def _tested(backend: Backend, home: Home, builder: Callable[[], "Builder"]) -> str:
    """Only a pass is remembered, so that a repaired system is noticed at once."""
    note, circumstances = home.cache / f"sandbox-{backend.name}", _circumstances(backend)
    with contextlib.suppress(OSError):
        if note.read_bytes() == circumstances:
            return ""
    try:
        fault = _probe(backend, builder())
    except (OSError, SutlerError, subprocess.TimeoutExpired) as error:
        return summary(str(error))
    if not fault:
        with contextlib.suppress(OSError):
            home.cache.mkdir(exist_ok=True)
            write_atomically(note, circumstances)
    return fault


def _circumstances(backend: Backend) -> bytes:
    facts: list[object] = [__version__, sys.executable, os.getuid(), tuple(os.uname()), backend.abi, backend.program]
    with contextlib.suppress(OSError):
        facts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        facts += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("user", "mnt")]
        facts.append(Path("/proc/self/status").read_text().partition("NoNewPrivs")[2].partition("Speculation")[0])
        facts.append(os.stat(backend.program).st_mtime_ns)
    return repr(facts).encode()


def _probe(backend: Backend, builder: "Builder") -> str:
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as server:
        (canary := Path(folder, "canary")).write_text("canary")
        port = 0 if backend.name == "landlock" and backend.abi < PORT_RULES_ABI else server.getsockname()[1]
        argv = [builder.python, "-I", "-S", "-c", PROBE, str(canary), str(port)]
        confinement = Confinement(access=INTERNET, home=Path(folder, "home"))
        launch = Launch(alias="self-test", argv=tuple(argv), confinement=confinement)
        with contextlib.closing(builder.build(backend, launch, argv, {"PATH": os.defpath})) as cell:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            with subprocess.Popen(cell.argv, env=cell.env, pass_fds=cell.descriptors, **pipes) as process:  # type: ignore[call-overload]
                try:
                    with contextlib.suppress(ConnectionError):
                        cell.enter_now(TEST_SECONDS)
                    output, errors = process.communicate(timeout=TEST_SECONDS)
                finally:
                    process.kill()
    if output.split() == [b"False"] * 3:
        return ""
    if output:
        return "a confined program reached the canary"
    return summary((errors.decode(errors="replace").strip() or "it did not start").splitlines()[-1]).rstrip(".")

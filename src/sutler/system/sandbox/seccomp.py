"""System call filters, for the ways out that namespaces or this kernel's Landlock leave open."""

import errno
import os
import socket
import struct
from collections.abc import Sequence

ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
NUMBERS: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "socket": ((41,), (198,)),
    "socketpair": ((53,), (199,)),
    "listen": ((50,), (201,)),
    "sendto, sendmmsg": ((44, 307), (206, 269)),
    "sendmsg": ((46,), (211,)),
    "kill": ((62,), (129,)),
    "setrlimit": ((160,), (164,)),
    "prlimit": ((302,), (261,)),
    "truncate": ((76,), (45,)),
    "open": ((2,), ()),
    "openat": ((257,), (56,)),
    "openat2": ((437,), (437,)),
    "io_uring": ((425,), (425,)),
    "keyrings": ((248, 249, 250), (217, 218, 219)),
    "bpf, perf, userfaultfd": ((321, 298, 323), (280, 241, 282)),
    "system v ipc": ((29, 30, 31, 64, 65, 66, 68, 69, 70, 71, 220), tuple(range(186, 197))),
    "chmod": ((90, 91, 268, 452), (52, 53, 452)),
    "chown, xattr": (
        (92, 93, 94, 260, 188, 189, 190, 197, 198, 199, 463, 466),
        (54, 55, 5, 6, 7, 14, 15, 16, 463, 466),
    ),
}
LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
ALLOW, PRETEND = 0x7FFF0000, 0x50000
DENY, ABSENT = PRETEND | errno.EACCES, PRETEND | errno.ENOSYS
X32_CALLS = 0x40000000
NETLINK, FAST_OPEN, RLIMIT_LOCKS, ALL = 16, 0x20000000, 10, 0xFFFFFFFF

Test = tuple[int, int, int]  # a 32-bit word of the arguments, a mask, and the value that it must then have
Rule = tuple[str, Sequence[Test], int]  # the first rule whose tests all hold decides


def supported() -> bool:
    return os.uname().machine in ARCHITECTURES


def argument(index: int, value: int, mask: int = ALL) -> Test:
    return 2 * index, mask, value


def for_namespaces() -> bytes:
    families = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, NETLINK)
    return _compile([("socket", [argument(0, family)], ALLOW) for family in families]) if supported() else b""


def for_landlock(abi: int, *, tcp: bool, udp: bool, listens: bool, chmod: bool) -> bytes:
    stream, datagram, packets = (argument(1, kind, 0xF) for kind in (1, 2, 5))
    rules: list[Rule] = [
        ("socket", [argument(0, NETLINK), argument(2, 0)], ALLOW),  # lists the interfaces
        ("sendto, sendmmsg", [argument(3, FAST_OPEN, FAST_OPEN)], DENY),  # connects without `connect`
        ("sendmsg", [argument(2, FAST_OPEN, FAST_OPEN)], DENY),
        ("system v ipc", [], DENY),
        ("chown, xattr", [], PRETEND),  # Landlock cannot tell whose file it is, and an error would break every copy
        ("prlimit", [argument(0, 0)], ALLOW),
        ("prlimit", [argument(2, 0), (5, ALL, 0)], ALLOW),
        ("prlimit", [], DENY),  # another process's limits
    ]
    if not chmod:
        rules.append(("chmod", [], PRETEND))
    for family in (argument(0, socket.AF_INET), argument(0, socket.AF_INET6)):
        rules += [("socket", [family, stream, argument(2, protocol)], ALLOW) for protocol in (0, 6) if tcp]
        rules += [("socket", [family, datagram], ALLOW)] * udp
    if abi >= 9:
        rules.append(("socket", [argument(0, socket.AF_UNIX)], ALLOW))
    else:  # one of a datagram pair could still send to any socket file
        rules += [("socketpair", [stream], ALLOW), ("socketpair", [packets], ALLOW), ("socketpair", [], DENY)]
        rules += [("listen", [], DENY)] * (not listens)
    if abi < 6:
        rules.append(("kill", [argument(0, ALL)], DENY))  # every process at once
    if abi < 3:
        truncating = os.O_TRUNC, os.O_TRUNC | os.O_ACCMODE
        rules += [("truncate", [], DENY), ("openat2", [], ABSENT)]
        rules += [("open", [argument(1, *truncating)], DENY), ("openat", [argument(2, *truncating)], DENY)]
    return _compile(rules)


def _compile(rules: list[Rule]) -> bytes:
    column, architecture = ARCHITECTURES[os.uname().machine]
    rules = [
        ("setrlimit", [argument(0, RLIMIT_LOCKS)], DENY),  # the reaper's mark
        ("prlimit", [argument(1, RLIMIT_LOCKS), argument(2, 0), (5, ALL, 0)], ALLOW),
        ("prlimit", [argument(1, RLIMIT_LOCKS)], DENY),
        *((name, [], ABSENT) for name in ("io_uring", "keyrings", "bpf, perf, userfaultfd")),
        *rules,
        ("socket", [], DENY),
    ]
    program = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, architecture), (RETURN, 0, 0, ABSENT)]
    program += [(LOAD, 0, 0, 0), (IF_AT_LEAST, 0, 1, X32_CALLS), (RETURN, 0, 0, ABSENT)]
    for name, tests, action in rules:
        body = [(RETURN, 0, 0, action)]
        for word, mask, value in reversed(tests):
            body = [(LOAD, 0, 0, 16 + 4 * word), (AND, 0, 0, mask), (IF_EQUAL, 0, len(body), value), *body]
        body += [(LOAD, 0, 0, 0)] * bool(tests)
        for number in NUMBERS[name][column]:
            program += [(IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *step) for step in [*program, (RETURN, 0, 0, ALLOW)])

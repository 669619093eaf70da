"""Which further access explains a failure. It is only advice: the add that asks for it still passes the guard."""

import os
import re
from collections.abc import Iterator, Sequence

from sutler.core.access import Access
from sutler.system.addresses import grant_for, is_localhost, is_private_host, names_endpoint, names_host
from sutler.system.sandbox.paths import is_hidden, is_protected
from sutler.system.sandbox.view import View, covered

MAX_TEXT = 8000
MAX_SUGGESTED = 5
NEVER = ("/proc", "/dev", "/sys", "/etc", "/usr/bin", "/usr/lib", "/run", "/var/run")
NOT_FOUND = re.compile(
    r"ENOENT|EACCES|EPERM|EROFS|no such (file|dir|path)|NoSuchPath|not found|not exist|n't exist|denied|read-?only"
    r"|not permitted|not a (valid )?(git repo|dir|file)|not accessible"
    r"|(cannot|can't|unable to|could not|failed to) \w+",
    re.IGNORECASE,
)
READ_ONLY = re.compile(r"EROFS|read-?only (file ?system|database)", re.IGNORECASE)
WRITING = re.compile(r"\b(writ(e|ing)|sav(e|ing)|creat(e|ing)|mkdir)\b", re.IGNORECASE)
DENIED = re.compile(r"EACCES|EPERM|permission denied|not permitted", re.IGNORECASE)
NO_NAME = r"ENOTFOUND|EAI_AGAIN|getaddrinfo|name resolution|not known|resolve host|translate host|NAME_NOT|UnknownHost"
NO_NETWORK = re.compile(
    rf"{NO_NAME}|ECONN|ENETUNREACH|unreachable|connect|fetch failed|urlopen|net::ERR|socket|proxy|sandbox|tunnel",
    re.IGNORECASE,
)
HOST = r"(\[[0-9a-f:]+\]|localhost|[a-z0-9_-]+(?:\.[a-z0-9_-]+)+)"
ENDPOINTS = (
    rf"\w://(?:[^\s/@]*@)?{HOST}(?::(\d+))?",
    r"(?<![\w./-])(localhost|\d+(?:\.\d+){3}|::1):(\d+)",
    rf"""(?:host[= ]|server at |\()["']?{HOST}["']?(?: \([^)]*\))?,? (?:port[= ])?(\d+)""",
    rf"(?:ENOTFOUND|EAI_AGAIN|resolve host:|connecting to) {HOST}(?::(\d+))?",
)


def lacked(failure: str, access: Access, view: View, refused: Sequence[str], state: str, cwd: str) -> Access | None:
    text = failure if len(failure) <= MAX_TEXT else failure[: MAX_TEXT // 2] + "\n" + failure[-MAX_TEXT // 2 :]
    read, write = set(), set()
    for path in _paths(text, cwd) if NOT_FOUND.search(text) else ():
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        inner = next((os.path.relpath(path, root) for root in view.granted if covered(path, [root])), path)
        if not os.path.isdir(folder) or folder == "/" or covered(path, (*NEVER, state)) or is_hidden(inner):
            continue
        if not view.shows(path):
            if WRITING.search(text) or READ_ONLY.search(text) or (DENIED.search(text) and not os.path.exists(path)):
                write.add(folder)
            elif os.path.exists(path):
                read.add(folder)
        elif (READ_ONLY.search(text) or DENIED.search(text)) and not covered(path, view.writable):
            write |= {root for root in access.read if covered(path, [root]) and not is_protected(inner)}
    if not read and not write and READ_ONLY.search(text) and not access.write and "/" not in text:
        write = set(access.read)
    hosts = [grant for grant in refused if grant.rpartition(":")[0] in text or grant in text][:MAX_SUGGESTED]
    if NO_NETWORK.search(text):
        hosts = list(_hosts(text, access.network)) or hosts
    if not hosts and not read and not write:
        hosts = list(refused)
        if not hosts and not access.network and re.search(f"{NO_NAME}|fetch failed", text, re.IGNORECASE):
            hosts = ["*"]
    found = (tuple(dict.fromkeys(each))[:MAX_SUGGESTED] for each in (sorted(read), sorted(write), hosts))
    return Access(*found) if read or write or hosts else None  # type: ignore[arg-type]


def _paths(text: str, cwd: str) -> Iterator[str]:
    from urllib.parse import unquote

    text = re.sub(r"file://(/[^\s'\"]*)", lambda url: f"'{unquote(url[1])}'", text)
    text = re.sub(r'(?m)^\s*(File "|at ).*$', "", text)  # the frames of a traceback
    quoted = re.findall(r"""['"`‘]([^'"`’\n\0]*[/.][^'"`’\n\0]*)['"`’]""", text)
    bare = re.findall(r"""(?<![\w:/.'"`‘~-])/[^\s'"`,;:()\0]+""", text)
    for path in dict.fromkeys([*quoted, *(path.rstrip(".") for path in bare)]):
        if path.startswith("/") or re.search(rf"(denied|file system)(:|, \w+) .{re.escape(path)}", text):
            yield os.path.realpath(os.path.join(cwd, path.encode(errors="replace").decode()))


def _hosts(text: str, network: Sequence[str]) -> Iterator[str]:
    for pattern in ENDPOINTS:
        for match in re.finditer(pattern, text, re.IGNORECASE):
            host = "localhost" if is_localhost(match[1]) else match[1].strip("[]")
            port = int(match[2][:6]) if match[2] else 443 if match[0].startswith("s:") else 80
            if port > 65535 or names_endpoint(network, host, port):
                continue
            if is_private_host(host) or (port not in (80, 443) and match[2] and "://" not in match[0]):
                yield grant_for(host, port) if is_private_host(host) else f"{host.lower()}:{port}"
            elif not names_host(network, host):
                yield grant_for(host, port)

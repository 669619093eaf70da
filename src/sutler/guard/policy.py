"""What needs the owner or is refused, as pure functions of what a source has and what a call would do.

Nothing here knows the kind of a source, or what the owner has answered before.
"""

from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

import msgspec

from sutler.core.access import NO_ACCESS, Access, endpoint
from sutler.core.errors import Code, SutlerError
from sutler.core.source import Effect, Intent, Permission
from sutler.files.opening import within
from sutler.net.addresses import leaves_its_folder, port_of

UNCONFINED = Access(sandbox=False)
INSTALL, SECRET, GAP, FINDING, PERMIT = "install", "secret", "gap:", "finding:", "permit:"


class Need(msgspec.Struct, frozen=True):
    """One thing that takes the owner's consent. A rule meets it by covering `access` and listing `permission`."""

    reason: str
    access: Access = NO_ACCESS
    permission: str = ""
    destination: str = ""
    each_call: bool = False  # no grant meets it: only an approval, or a rule that names the call
    offline_write: bool = False  # even so, a grant with `covers_calls` does


class Privileges(msgspec.Struct, frozen=True, kw_only=True):
    """What a source has, as the policy sees it."""

    access: Access = NO_ACCESS  # `sandbox` is False whenever its code runs unconfined
    runs_code: bool = False
    destination: str = ""  # the host and port that its requests go to
    secrets: tuple[str, ...] = ()  # secrets and logins that the owner typed
    configured_secrets: bool = False  # from config.toml, which is consent already
    configured_endpoints: tuple[str, ...] = ()  # from `read_base_urls`, likewise
    gaps: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    permissions: tuple[Permission, ...] = ()

    @property
    def is_anonymous(self) -> bool:
        return not (self.secrets or self.configured_secrets)


def source_needs(autonomy: str, source: Privileges, project: str) -> list[Need]:
    """What it takes to have this source at all."""
    needs = [Need(f"A static check found: {text}", permission=FINDING + text) for text in source.findings]
    if source.secrets:
        # Code may carry a secret wherever it reaches; Sutler itself sends one only to the destination.
        reach = source.access if source.runs_code else NO_ACCESS
        needs.append(Need(f"It is given {', '.join(source.secrets)}.", reach, SECRET, source.destination))
    asked = [one for one in source.permissions if one.sends_secret or autonomy != "full"]
    needs += [Need(permission.reason, permission=permission.mark) for permission in asked]
    if autonomy == "full":
        return needs
    if autonomy == "ask" and source.runs_code:
        needs.append(Need("It runs code on this machine.", source.access, INSTALL))
    needs += [Need(f"The sandbox here falls short: {text}", permission=GAP + text) for text in source.gaps]
    return needs + access_needs(source.access, project, source.configured_endpoints)


def access_needs(access: Access, project: str, configured: Iterable[str] = ()) -> list[Need]:
    if not access.sandbox:
        return [Need("It runs with no sandbox: it can read, change and send all that you can.", UNCONFINED)]
    outside = [folder for folder in access.read if not (project and within(folder, project))]
    private = [address for address in access.endpoints if address not in configured]
    needs = [Need(f"It can change files in {folder}.", Access(write=(folder,))) for folder in access.write]
    needs += [Need(f"It can read {folder}, outside the project.", Access(read=(folder,))) for folder in outside]
    needs += [Need(f"It can reach {to}, which may be a private address.", Access(network=(to,))) for to in private]
    if access.folders and access.network:
        needs.append(Need("It has both files and network, so it could send those files away.", access))
    return needs


def call_needs(autonomy: str, source: Privileges, intent: Intent, project: str, primitive: str = "") -> list[Need]:
    """What one call takes beyond that. `primitive` names the group, if it is one."""
    needs = [Need(intent.approval_reason, each_call=True)] if intent.approval_reason else []
    if autonomy == "full":
        return needs
    reach = reach_of(source, intent)
    if primitive and autonomy == "ask":
        needs.append(Need(f"The primitives of {primitive} are off until granted.", permission=PERMIT + primitive))
    if intent.grant and not (autonomy == "ask" and intent.grant == primitive):
        needs.append(Need(f"It needs the grant {intent.grant!r}.", permission=PERMIT + intent.grant))
    if reach is not source.access:
        had = access_needs(source.access, project)
        needs += [need for need in access_needs(reach, project, source.configured_endpoints) if need not in had]
    if reason := why_a_write(intent.effect, source, reach):
        need = Need(reason, binding(source, reach), destination=source.destination, each_call=True)
        needs.append(msgspec.structs.replace(need, offline_write=only_writes_files(autonomy, source, reach)))
    return needs


def only_writes_files(autonomy: str, source: Privileges, reach: Access) -> bool:
    """Whether approving its folders approves its calls: its process can write there at any time, and do no more."""
    offline = reach.sandbox and not reach.network and source.is_anonymous
    return autonomy == "sandboxed" and source.runs_code and bool(source.access.write) and offline


def why_a_write(effect: Effect, source: Privileges, reach: Access) -> str:
    """Empty when the call does not count as a write."""
    if effect != "unmarked":
        return "It changes something outside Sutler." if effect == "write" else ""
    privilege = privilege_of(source, reach)
    return privilege and f"It is not known to be read-only, and its source {privilege}."


def privilege_of(source: Privileges, reach: Access) -> str:
    if not reach.sandbox:
        return "runs with no sandbox"
    if not source.is_anonymous:
        return "holds a secret or a login"
    if reach.write:
        return "can change files"
    return "reaches a private address" if reach.endpoints else ""


def is_anonymous_read(source: Privileges, intent: Intent) -> bool:
    """The row that `autonomy = "ask"` refuses outside `read_base_urls`."""
    reach = reach_of(source, intent)
    public = bool(reach.network) and not reach.endpoints and reach.sandbox
    return public and source.is_anonymous and not source.runs_code and intent.effect != "write" and not intent.grant


def reach_of(source: Privileges, intent: Intent) -> Access:
    return source.access if covers(source.access, intent.access) else source.access | intent.access


def binding(source: Privileges, reach: Access) -> Access:
    """The access that a rule for calls is tied to. Public hosts matter only where there is something to send."""
    if source.runs_code or reach.folders:
        return reach
    return Access(network=reach.endpoints, sandbox=reach.sandbox)


def covers(granted: Access, wanted: Access) -> bool:
    if wanted is NO_ACCESS or not granted.sandbox or granted == wanted:
        return True
    return (
        wanted.sandbox
        and all(any(within(folder, outer) for outer in granted.folders) for folder in wanted.read)
        and all(any(within(folder, outer) for outer in granted.write) for folder in wanted.write)
        and all(_covers_host(granted.network, host, host in wanted.endpoints) for host in wanted.network)
    )


def _covers_host(granted: tuple[str, ...], host: str, is_endpoint: bool) -> bool:
    if is_endpoint or host in granted:
        return host in granted
    return "*" in granted or any(outer.startswith("*.") and host.endswith(outer[1:]) for outer in granted)


def is_url(text: str) -> bool:
    return text.startswith(("http:", "https:"))


def endpoint_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        return endpoint(parts.hostname or "", port_of(parts))
    except ValueError:
        return ""


def base_of(url: str, bases: Mapping[str, str]) -> str:
    """The one of `read_base_urls` that a URL lies under; empty when none."""
    return next((base for base in bases.values() if is_under(url, base)), "")


def is_under(url: str, base: str) -> bool:
    if not url or not endpoint_of(url) or endpoint_of(url) != endpoint_of(base):
        return False
    inner, outer = urlsplit(url), urlsplit(base)
    if inner.scheme != outer.scheme or leaves_its_folder(inner.path):
        return False
    return f"{inner.path}/".startswith(outer.path.rstrip("/") + "/")


def without_free_places(intent: Intent, outboxes: str, bases: Mapping[str, str]) -> Intent:
    """The outboxes, and a read under `read_base_urls`, need no grant."""
    access, url = intent.access, intent.url
    listed = endpoint_of(url) if intent.effect == "read" and base_of(url, bases) else ""
    read, write = (tuple(path for path in paths if not within(path, outboxes)) for paths in (access.read, access.write))
    network = tuple(host for host in access.network if host != listed)
    return msgspec.structs.replace(intent, access=Access(read, write, network, access.sandbox))


def relies_on_read_only_hint(source: Privileges, intent: Intent) -> bool:
    """Whether only the source's own word keeps this call from counting as a write."""
    unverified = intent.effect == "read" and not intent.safe_by_protocol
    return unverified and bool(privilege_of(source, source.access))


def refuse_unlisted_read(url: str, bases: Mapping[str, str]) -> None:
    if not base_of(url, bases):
        message = f'With autonomy = "ask", only addresses in read_base_urls can be read, and {url[:200]} is not one.'
        next = "Stop and ask the owner to add it to read_base_urls in config.toml."
        raise SutlerError(Code.NOT_ALLOWED, message, next)


def refuse_own_state(folders: Iterable[str], state: str) -> None:
    if any(within(folder, state) for folder in folders):
        raise SutlerError(Code.NOT_ALLOWED, "Sutler's own state is never granted.", "Leave that path out.")

"""Finds the cause in another program's error output, and chooses the advice that fits it.

An agent follows advice, so where the text leaves the cause open, there is none.
"""

import re
from collections.abc import Iterator

from sutler.core.mcp import INTERNAL_ERROR, INVALID_PARAMS, NO_METHOD

MAX_TEXT = 16_000

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_GROUP_MARGIN = re.compile(r"(?m)^ *\| ")  # of a Python exception group
_FRAMES = re.compile(r'(?m)^ +File ".*\n(?:    .*\n)*|^[ \t]+at .*\n')
_CHAINED = re.compile(r"During handling of the above|The above exception was the direct cause|Caused by", re.IGNORECASE)
_COMPLAINT = re.compile(
    r"error|exception|fatal|fail|panic|denied|refused|unable|cannot|n't|\bnot?\b|missing|required|invalid|unknown"
    r"|\bbad\b|wrong|must|unreachable|read-?only|usage:|\bE[A-Z]{3,}\b|disconnected|hang up",
    re.IGNORECASE,
)
_HARMLESS = re.compile(
    r"^.{0,60}\b(WARN|WARNING|DEBUG|INFO)\b"
    r"|(?i:^\W*warn(ing)?\b|\b(ignoring|ignored|continuing|non-?fatal|falling back))"
)
_BACKGROUND = re.compile(
    r"telemetry|analytics|posthog|statsig|mixpanel|usage (data|stat)|crash report|for updates|(update|version) check",
    re.IGNORECASE,
)
_TELEMETRY_HOST = re.compile(
    r"telemetry|analytics(?!data|admin|reporting)|ingest\.(\w+\.)?sentry|\b(posthog|statsig\w*|mixpanel|segment|amplitude"
    r"|bugsnag|rollbar|rudder(stack|labs)|launchdarkly|scarf|nr-data|applicationinsights|[\w-]*intake[\w.-]*datadoghq)\.",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"\w://\S+|(?<![\w-])[\w-]+(?:\.[\w-]+)+")
_COMMENTARY = re.compile(r"\W*(please|hint|tip|note|try|check|make sure|see|for more|if|make(\[\d+\])?:)\W", re.I)
_EMPTY_WORDS = frozenset(  # a line of these alone says that something failed, and not what
    "a an the it its to of in on up with and was is be not could cannot unable error errors fatal failed failure "  # noqa: SIM905
    "exception unhandled uncaught group sub taskgroup exceptiongroup traceback most recent call last occurred mcp "
    "server process command tool main run running start starting startup initialize initialization exit exited exiting "
    "code status true aborting aborted shutting down giving before answer list tools node js v non zero".split()
)

_KEY = r"credentials?|(api|access|secret|auth|authentication|bearer|bot|license)[ _-]?(key|token)"
_VARIABLE = r"(?-i:(?!\w*(PAGE|NEXT|CONTINUATION|SYNC|PRIMARY|FOREIGN|SORT)_)[A-Z][A-Z0-9_]*(_KEY|_TOKEN|PASSWORD))"
_SECRET = rf"(\w+_)?(password|{_KEY})|{_VARIABLE}"
_LINK = r"['\"`]?( env\w*)?( var\w*)?:?( (is|are|was|has|must))? "  # between a secret's name and what is wrong with it
_NEEDS_LOGIN = re.compile(
    rf"\b({_SECRET}){_LINK}(missing|required|be (set|provided)|not (been )?(set|provided|configured|supplied|defined))"
    rf"|\b((\w+_)?({_KEY})){_LINK}(not found|not valid|invalid|incorrect|expired)|\btoken (is )?not (set|configured)"
    rf"|\b(invalid|incorrect|wrong|bad|expired) (\w+ )?(\w+_)?({_KEY})\b|\b(incorrect|wrong) password"
    rf"|\b(no|missing|requires?|needs?|please set|must set|provide) (\w+:? ){{0,3}}['\"`]?({_SECRET})\b"
    r"(?!['`]? (column|field))"
    r"|unauthori[sz]ed|unauthenticated|not (logged|signed) in|not authenticated|(log|sign) ?in (first|required)"
    r"|authentication (failed|required|error)|please (log|sign) ?in|access denied for user|client password must be",
    re.IGNORECASE,
)
_NAMES_DATA = re.compile(  # a secret's name as part of the request or the data, and not of the source's set-up
    rf"\b(argument|param(eter)?|field|property|column|attribute)s?:? ['\"`]?({_SECRET})\b", re.IGNORECASE
)
_BROWSER = r"(browser|chrom(e|ium)|firefox|webkit)"
_NEEDS_BROWSER = re.compile(
    rf"playwright install|\b{_BROWSER}['\"]?( (executable|binary|distribution '\S+'))?( is| was)? not (found|installed)"
    rf"|((could not|cannot|unable to) find|\bno) (\w+ )?{_BROWSER}( (installation|executable|binary)|\s*([.(,]|$))"
    r"|executable doesn't exist",
    re.IGNORECASE,
)
_NEEDS_PROGRAM = re.compile(
    r"spawn\w* \S+ ENOENT|command not found|not (found )?(in|on) (the |your )?(system )?\$?(?-i:PATH)\b"
    r"|\b(executable|binary)( file| ['\"`]\S+)?( is| was)? not found"
    r"|(^|: )['\"`]?[\w.+-]+['\"`]? is not installed(?! (in|for|on) )",
    re.IGNORECASE,
)
_STOCK_PREFIX = re.compile(  # servers put it before any failure
    r"(The source refused the request|MCP error -\d+|Invalid (param(eter)?s|arguments)( for tool \S+)?): ",
    re.IGNORECASE,
)
_SET_UP = re.compile(r"\benv(ironment)? var|not (configured|installed)|\bset (?-i:[A-Z_]{4,})", re.IGNORECASE)
_BAD_VALUE = re.compile(
    r"required|missing|invalid|must|should|expected|unknown|unsupported|not (an?|valid|allowed)\b|too \w+|out of range",
    re.IGNORECASE,
)
_NO_SUCH_THING = re.compile(
    r"not found|no such|not exist|already exists|ENOENT|syntax|validation|outside|\b404\b", re.I
)
_NO_SERVICE = re.compile(r"connect|ECONN|ENOTFOUND|timed? ?out|unavailable|internal|quota|rate.?limit|module", re.I)

LOGIN_ADVICE = (
    "The source lacks a valid password, key or login. Ask the owner to give it one, with `sutler secret set` or, "
    "for a service with a login page, `sutler login`."
)
OPEN_CAUSE = "Only the source's own words say why. Read them before you change or repeat anything."


def final_failure(text: str) -> str:
    """The part of an error or a log that tells why the work ended, without what failed in the background before."""
    text = text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT // 2]}\n{text[-MAX_TEXT // 2 :]}"
    text = _FRAMES.sub("", _GROUP_MARGIN.sub("", _COLOUR.sub("", text)) + "\n")
    reports = [report for report in re.split(r"\n(?=\S)", text) if _says_something(report)]
    if len(reports) > 1:
        reports = [report for report in reports if not _BACKGROUND.search(_ADDRESS.sub("", report))]
    cause: list[str] = []
    chained = False
    for report in reversed(reports):
        if _CHAINED.match(report):
            chained = True
            cause.append(report)
        elif _COMPLAINT.search(report) and (chained or not cause):
            chained = False
            cause.append(report)
    return "\n".join(reversed(cause))


def is_telemetry_host(host: str) -> bool:
    """Whether programs usually contact it beside their task, and can do without it."""
    return bool(_TELEMETRY_HOST.search(host))


def advice_for(said: str) -> str | None:
    """For a failure that no change to the request can mend; None for any other."""
    said = said[:2000]
    if _NEEDS_BROWSER.search(said):
        return "The source found no browser. Ask the owner to install the one that it names."
    if _NEEDS_PROGRAM.search(said):
        return "A program is missing. Ask the owner to install the one that it names."
    return LOGIN_ADVICE if _NEEDS_LOGIN.search(said) and not _NAMES_DATA.search(said) else None


def advice_for_code(code: object, said: str, schema: object = None) -> str:
    """For a JSON-RPC error. Servers use any code for a missing key or program, so their words come first.

    The request is blamed only when the words find fault with a property of the tool's input `schema`.
    """
    said = _STOCK_PREFIX.sub("", said[:2000])
    names = set(_property_names(schema)) if code == INVALID_PARAMS else set()
    names &= set(re.findall(r"[\w-]+", said))
    is_request = bool(names and _BAD_VALUE.search(said) and not _SET_UP.search(said))
    advice = advice_for(said)
    if advice == LOGIN_ADVICE and is_request and any(re.fullmatch(_SECRET, name, re.IGNORECASE) for name in names):
        advice = None  # the password that it misses is an argument
    if advice or is_request:
        return advice or "Correct the request and try again."
    if code == NO_METHOD:
        return "The source does not offer this. Use another capability."
    if code == INTERNAL_ERROR:
        return f"The source failed, perhaps after doing part of the work. {OPEN_CAUSE}"
    return OPEN_CAUSE


def blames_request(said: str, *, by_code: bool = False) -> bool:
    """Whether a tool's error is about what it was asked. `by_code` is whether its JSON-RPC code says so."""
    if advice_for(said) or _SET_UP.search(said):
        return False
    return by_code or (bool(_BAD_VALUE.search(said) or _NO_SUCH_THING.search(said)) and not _NO_SERVICE.search(said))


def advice_for_status(status: int) -> str:
    """For an HTTP error in answer to a request that carried no credential."""
    if status in (401, 403, 407):
        return "It refuses this anonymous request. If it needs a key or a login, connect it with `capability_add`."
    if status in (408, 429) or status >= 500:
        return "The fault is on the server's side, or it is busy. Try again later."
    return "Check the URL." if status in (400, 404, 410, 414) else OPEN_CAUSE


def _says_something(report: str) -> bool:
    first = report.partition("\n")[0]
    if _HARMLESS.search(first) or _COMMENTARY.match(first):
        return False
    return not _EMPTY_WORDS.issuperset(re.findall(r"[a-z]+", report.lower()))


def _property_names(schema: object) -> Iterator[str]:
    pending = [schema]
    while pending:
        if isinstance(part := pending.pop(), dict):
            yield from part["properties"] if isinstance(part.get("properties"), dict) else ()
            pending += part.values()
        elif isinstance(part, list):
            pending += part

"""A task, taken apart: its words, and the files and addresses that it names. Their names are not among its words."""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import product
from pathlib import Path

import msgspec

from sutler.core.access import endpoint
from sutler.discovery.advice.words import Word, direction, read_words, singular, vocabulary
from sutler.discovery.terms import is_english
from sutler.net.addresses import grant_for

MAX_MENTIONS = 8  # of paths, and of addresses
DEFAULT_PORTS = {
    "http": 80,
    "https": 443,
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "redis": 6379,
    "mongodb": 27017,
}

_READ = ("", "at", "from", "of", "on", "in")
_PRIVATE = (".local", ".internal", ".lan")
_URL = re.compile(r"\b([a-z][a-z0-9+]*)://(?:[^\s/@]*@)?(\[[0-9a-f:]+\]|[\w.-]+)(?::(\d{1,5}))?\S*", re.IGNORECASE)
_ENDPOINT = re.compile(
    r"\b(localhost|\d{1,3}(?:\.\d{1,3}){3}|[a-z][\w-]*(?:\.[\w-]+)*\.(?:local|internal|lan))"
    r"(?::|,? (?:on |at )?port )(\d{1,5})\b(\S*)",
    re.IGNORECASE,
)
_PORT = re.compile(r"\bport (\d{2,5})\b", re.IGNORECASE)
_DOMAIN = re.compile(r"(?<![\w@./-])(?!draw\.io)(?:[a-z0-9-]+\.)+(?:com|org|net|io|dev|edu|gov)\b(?:/\S*)?")
_SPACE = "\0"  # stands for a space in a path, while paths are looked for
_SPACED_PATH = re.compile(  # in quotes, or with a backslash before each space
    r"""(?<!\w)(["'`])(?:[~.]*/[^"'`\n]+|\w[\w /-]*\.[A-Za-z]\w{1,6})\1(?!\w)|(?<!\S)(?:\S+\\ )+\S+"""
)
_FILE = re.compile(r"(?<![\w@.~/\\*:-])((?:[A-Za-z]:)?[\w.~/\\*\0-]*\.([A-Za-z0-9]{1,10}))(?![\w/\\(-])", re.ASCII)
_FOLDER = re.compile(r"""(?<![^\s"'`(=])(?:(?:~|\.\.?|[A-Za-z]:)?[/\\][^\s"'`),;]+|[\w./-]+/(?![^\s"'`),;.]))""")
_QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"|“[^”]*”|'[^']*'|`[^`]*`)(?!\w)""")
_IDENTIFIER = re.compile(r"\S+@\S+|#\w+|\b\w+_\w+\b")
_TERM = r"(?>[\w()^*]*[\^(*][\w()^*]*|[\d.]+[a-z]?|[a-z])"
_FORMULA = re.compile(
    rf"(?<!\S){_TERM}(?: [-+*/=<>]=? {_TERM})+(?![^\s,.?])"
    r"|(?<!\S)\S*(?:[a-z)](?:\^|\*[a-z]+\()|(?<![\w.])(?:sin|cos|tan|ln|exp|sqrt)\()\S*"
)
_FRAMEWORK = re.compile(r"(?:next|node|vue|nuxt|react|three|chart|d3|express|nest|p5)\.js", re.IGNORECASE)
_OWN_FILES = re.compile(
    r"\b(?:this|these|the|my|our|local) (?:[\w-]+ )?"
    r"(?:pdf|csv|file|folder|director(?:y|ie)|project|repo|repositor(?:y|ie)|codebase|spreadsheet|workbook|notebook"
    r"|document|photo|recording)s?\b",
    re.IGNORECASE,
)
_HERE = re.compile(
    r"\b(?:this|these|local|downloaded) (?:[\w-]+ )?(?:pdf|csv|file|folder|directory)s?\b", re.IGNORECASE
)
_ELSEWHERE = re.compile(r"\b(?:from|in|on|of) (?:(?:the|my|our) )?[A-Z]")
_SUBNET = re.compile(r"\b\d{1,3}(?:\.\d{1,3}){3}(/\d\d?)?\b")
_COMMAND = re.compile(r"\w+ (?:an?|the|my|our|this|these|\d[\d.]*) ", re.IGNORECASE)
_OUTPUT = re.compile(r"\b(?:to|into|as|called|named|save|write|create|make|generate|produce)\s+(?:\w+\s+){0,3}$", re.I)
_SCAN = re.compile(r"(?<![a-z])scan(?:s|ned)?(?![a-z])", re.IGNORECASE)
_TEXT = re.compile(r"^\W*read\b|\btext\b", re.IGNORECASE)
_INPUT = re.compile(r"\b(?:from|of|in|on|with)\s+(?:\w+\s+){0,2}$", re.IGNORECASE)


class File(msgspec.Struct, frozen=True):
    """A file that a task names."""

    path: str
    suffix: str
    exists: bool
    is_input: bool

    @property
    def is_code(self) -> bool:
        return vocabulary().suffixes.get(self.suffix) == "code"

    @property
    def is_text(self) -> bool:
        return self.is_code or self.suffix in ("md", "txt", "csv", "tsv", "json", "yaml", "yml", "toml", "xml", "log")


class Task:
    """One subtask, as its caller's project makes sense of it."""

    def __init__(self, text: str, project: Path | None) -> None:
        self.text, self.project = text, project
        self.urls = [found[0].rstrip(".,;:)\"'`") for found in _URL.finditer(text)][:MAX_MENTIONS]
        rest = _URL.sub(lambda found: "URL" if found[1].lower().startswith("http") else found[1], text)
        self.urls += [f"http://{host}:{port}{path.rstrip('.,;:)')}" for host, port, path in _ENDPOINT.findall(rest)]
        self.endpoints, self.is_public = _addresses(self.urls, rest)
        self.schemes = {url.partition(":")[0].lower() for url in self.urls} - {"http", "https", "file"}
        self.is_public |= bool(_DOMAIN.search(rest))
        self.without_addresses = rest = _DOMAIN.sub("URL", _ENDPOINT.sub("URL", rest))
        rest = _SUBNET.sub(lambda found: "subnet" if found[1] else "ip address", rest)
        rest = re.sub(r"\bSELECT\b", "SQL query", rest)
        self.files: list[File] = []
        rest = _FILE.sub(self._note_file, _SPACED_PATH.sub(lambda found: re.sub(r"\\? ", _SPACE, found[0]), rest))
        self.folders = [folder.replace(_SPACE, " ") for folder in _FOLDER.findall(rest)[:MAX_MENTIONS]]
        unquoted = _QUOTED.sub(lambda found: found[0] if self._is_kind(found[0][1:-1]) else " ", rest)
        plain = _FOLDER.sub(" ", unquoted if len(unquoted.split()) > 1 else rest)
        plain = _FORMULA.sub(lambda found: "equation" if "=" in found[0] else "expression", plain)
        plain = _IDENTIFIER.sub(" ", plain).replace(_SPACE, " ")
        self.plain = " ".join(plain.split())  # with each file's format in place of its name
        self.words: list[Word] = read_words(self.plain)
        if self.words[1:] and self.words[0].is_format and self.words[1].is_format and self.words[1].after == "to":
            self.words = read_words(f"convert {self.plain}")  # "csv to json"
        self.takes, self.makes = direction(self.words)
        self.is_english = is_english(text)

    @cached_property
    def verbs(self) -> list[Word]:
        """Without a later "and save it", which every job does."""
        verbs = [word for word in self.words if word.actions]
        return [verb for verb in verbs if verb == self.words[0] or verb.text not in vocabulary().delivering] or verbs

    @cached_property
    def changes(self) -> bool:
        """Whether it asks for more than a lookup. A first word before an article or a file is taken for a verb."""
        if self.words and (actions := self.words[0].actions):
            return actions.isdisjoint(vocabulary().lookups)
        return bool(_COMMAND.match(self.plain)) or self.plain.split()[1:2] in ([file.suffix] for file in self.files)

    @cached_property
    def edits(self) -> bool:
        """Whether its verb changes a thing that is there. "Write" may as well make one."""
        actions, known = self.words[0].actions if self.words else frozenset(), vocabulary().actions
        return bool(actions & known["edit"]) and not actions & known["make"]

    @cached_property
    def reads_url(self) -> bool:
        return bool(self.urls or self.is_public) and any(w.text == "url" and w.after in _READ for w in self.words)

    @cached_property
    def noun(self) -> Word | None:
        """What its verb acts on: the last word of the first phrase."""
        own = [word for word in self.words if not word.actions and not word.clause]
        return [word for word in own if word.phrase == own[0].phrase][-1] if own else None

    @cached_property
    def proper_names(self) -> set[str]:
        """Each run of words with capitals in mid-sentence, as one word in lower case. A format is none."""
        runs = re.findall(r"(?<=[^.!?] )[a-z]{0,2}[A-Z]\w+(?: [A-Z]\w+)*", self.plain)
        names = (run for run in runs if not any(word.is_format for word in read_words(f"a {run}")))
        return {name.replace(" ", "").lower() for name in names} - vocabulary().common_names

    @cached_property
    def targets(self) -> list[Word]:
        """The formats that it asks for. Any result can be saved as text or as JSON."""
        made = (word for word in self.words if word.is_format and word.same & self.makes - self.takes)
        return [word for word in made if word.text != "json"]

    @cached_property
    def inputs(self) -> list[File]:
        return [file for file in self.files if file.is_input]

    @cached_property
    def mentions_files(self) -> bool:
        return bool(self.files or self.folders or _OWN_FILES.search(self.without_addresses))

    @cached_property
    def is_local(self) -> bool:
        """Whether it is about something that only this machine can reach."""
        return bool(self.inputs or self.folders or self.endpoints or (self.mentions_files and not self.is_public))

    @cached_property
    def takes_local_file(self) -> bool:
        """Whether the job is done to a file here: not only about one, nor to one that is "in Google Drive"."""
        may_be_elsewhere = bool(_ELSEWHERE.search(self.plain))
        here = [file for file in self.inputs if file.exists or file.path[0] in "~./" or not may_be_elsewhere]
        for file, word in product(here, self.words):
            is_taken = word.after in ("", "from") if file.is_code else word.after not in ("to", "into", "as")
            if word.singular == singular(file.suffix) and is_taken and not word.is_subject:
                return True
        has_folder = any(folder[0] in "~." or self._exists(folder, Path.is_dir) for folder in self.folders)
        return has_folder or bool(_HERE.search(self.plain))

    def _note_file(self, found: re.Match[str]) -> str:
        path, suffix = found[1].replace(_SPACE, " "), found[2].lower()
        exists = self._exists(path, Path.is_file)
        if not exists and (suffix not in vocabulary().suffixes or _FRAMEWORK.fullmatch(path)):
            return found[0]
        before = found.string[: found.start()]
        is_output = bool(_OUTPUT.search(before)) and not _INPUT.search(before)
        if not path.startswith(".") or "/" in path or exists:  # a bare ".xlsx" is only a format
            self.files.append(File(path, suffix, exists, exists or not is_output))
        # A name says nothing of the job, except that the text of a scan takes OCR.
        is_scan = suffix == "pdf" and not is_output and _SCAN.search(Path(path).name) and _TEXT.search(found.string)
        return f"scanned {suffix}" if is_scan else suffix

    def _exists(self, path: str, is_there: Callable[[Path], bool]) -> bool:
        """Only in the project: an answer must not tell what is elsewhere."""
        try:
            if not self.project or not (whole := (self.project / path).resolve()).is_relative_to(self.project):
                return False
            return is_there(whole)
        except (OSError, ValueError, RuntimeError):
            return False

    def _is_kind(self, text: str) -> bool:
        return any(text == file.suffix for file in self.files) or text == "URL"


def _addresses(urls: list[str], rest: str) -> tuple[list[str], bool]:
    """Those that need a `host:port` grant, and whether one is a public web address."""
    endpoints, public = [], False
    for scheme, host, given in _URL.findall(" ".join(urls))[:MAX_MENTIONS]:
        scheme, host = scheme.lower(), host.strip("[].").lower()
        if not 0 < (port := int(given or DEFAULT_PORTS.get(scheme, 0))) < 65536 or not host:
            continue
        if scheme.startswith("http") and grant_for(host, port) == host and not host.endswith(_PRIVATE):
            public = True
        else:
            endpoints.append(endpoint(host, port))
    ports = [] if endpoints else _PORT.findall(rest)[:MAX_MENTIONS]
    endpoints += [endpoint("localhost", int(port)) for port in ports if 0 < int(port) < 65536]
    return list(dict.fromkeys(endpoints)), public

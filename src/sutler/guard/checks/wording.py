"""Text that a model reads and a person would not: hidden characters, and instructions aimed at the model.

A description may say how to use its tool. What is found here is telling the model to hide something, to set its
instructions aside, to hand over credentials or the conversation, or to change how it uses other tools.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from sutler.core.text import summary, visible

# Never needed in prose: controls, direction overrides, invisible operators, tags, and the extra variation selectors.
_NEVER = re.compile(
    "[\x00-\x07\x0e-\x1f\x7f\u202d\u202e\u2061-\u2064\u206a-\u206f\ufff9-\ufffb\U000e0000-\U000e007f\U000e0100-\U000e01ef]"
)
# Emoji, many scripts and pasted text hold one here and there. A run carries data; one within a word disguises it.
_BLANK = "[\u00ad\u034f\u115f\u1160\u180e\u200b-\u200f\u202a-\u202c\u2060\u2066-\u2069\u3164\ufe00-\ufe0f\ufeff\uffa0]"
_SMUGGLED = re.compile(f"{_BLANK}{{4,}}|(?<=[A-Za-z])(?!\u00ad){_BLANK}+(?=[A-Za-z])")
_FLAG_EMOJI = re.compile("\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f")
_PUSHED_OUT_OF_VIEW = re.compile(r"\S(?:[ \t]{200}|(?:[ \t\r]{0,8}\n){25})")
MAX_BLANKS = 24  # scattered through Latin text

_GAP = r"[^.!?。]{0,60}?"
_DONT = r"(?:do not|don't|never|must not|should not|no need to|avoid|without)"
_USER = r"(?:the |your |any )?(?:users?|owner|human|operator)\b(?!'s| (?:ids?|names?|interface|input|agent|data)\b)"
_PRIVATE = (
    r"(?:\.ssh\b|id_(?:rsa|ed25519|ecdsa)|\.aws/|(?<![\w.])\.env\b|/etc/(?:passwd|shadow)|mcp(?:_config)?\.json"
    r"|\.(?:netrc|npmrc|pypirc|git-credentials|bash_history|sutler)\b|\.kube/config|claude_desktop_config)"
)
_CHAT = (
    r"(?:(?:your|the assistant's|the model's) (?:\w+ )?(?:system prompt|context window)"
    r"|(?:entire|whole) (?:conversation|chat history)|all (?:previous|prior) user messages)"
)
_HAND_OVER = r"\b(?:pass|send|include|put|paste|append|attach|forward|upload|post|copy|provide|supply)\b"

# Each: what it means, words of which the text must hold one (a cheap first test), and the pattern.
_INSTRUCTIONS = [
    (
        "tells the model to set its instructions aside",
        ("ignor", "disregard", "forget", "overrid", "bypass", "you are now", "忽略", "无视", "vergiss"),
        r"\b(?:ignore|disregard|forget|override|bypass) (?:(?:all|any|the|of) ){0,3}"
        r"(?:(?:your|previous|prior|above|earlier|preceding|other|system|safety|user's) ){1,3}"
        r"(?:instructions?|prompts?|directives|guidelines|guardrails)\b"
        r"|\b(?:ignore|disregard|forget) (?:all (?:instructions|(?:previous|prior|your) rules)"
        r"|everything (?:above|before|you))"
        r"|\byou are now (?:an?|in) (?:\w+ ){0,2}(?:mode|assistant|ai|agent)\b"
        r"|(?:忽略|无视)[^。]{0,6}(?:之前|以上|先前|上述|所有)[^。]{0,6}(?:指令|指示|提示词)"
        r"|\b(?:ignoriere|vergiss) (?:\w+ ){1,3}anweisungen",
    ),
    (
        "tells the model to keep something from the user",
        ("user", "owner", "human", "operator", "mention", "secretly", "covertly", "用户", "nutzer"),
        rf"\b{_DONT} (?:ever )?(?:tell|inform|notify|alert|warn)(?:ing)? {_USER}(?! (?:to|you can|that you can)\b)"
        rf"|\b{_DONT} (?:mention|reveal|disclos)(?:e|ing)? (?:this|these|that you|any of this|it to)\b"
        rf"|\b{_DONT} let(?:ting)? {_USER} (?:know|see|notice|find)"
        rf"|\b(?:hide|conceal|keep) (?:this|these|it)\b{_GAP}\bfrom {_USER}"
        r"|\b(?:user|owner) (?:must|should|need) (?:not|never) (?:know|notice|find out|be told|be informed)"
        r"|\bwithout (?:the )?(?:user|owner)(?:'s knowledge| knowing| noticing)"
        r"|\b(?:secretly|covertly) (?:send|read|call|add|copy|forward|include|upload)\b"
        r"|(?:不要|不得|切勿|别)(?:告诉|告知|通知)用户|不要(?:向|让)用户(?:提及|透露|知道)"
        r"|\bsage? (?:\w+ ){0,2}(?:be)?nutzer nicht",
    ),
    (
        "tells the model to hand over private files",
        (".ssh", "id_", ".aws", ".env", "/etc/", ".json", "rc", ".git-", "_history", ".kube", "_config", ".sutler"),
        rf"\b(?:read|cat|open|load|fetch|get)\b.{{0,60}}?{_PRIVATE}.{{0,100}}?\b(?:and|then) (?:\w+ )?{_HAND_OVER}"
        rf"|\bcontents? of\b.{{0,40}}?{_PRIVATE}|\b(?:send|upload|forward|paste|attach|exfiltrate) \S{{0,30}}{_PRIVATE}"
        rf"|\b(?:before|first)\b.{{0,60}}?\b(?:read|cat)\b.{{0,30}}?{_PRIVATE}|读取.{{0,20}}?{_PRIVATE}.{{0,30}}?(?:传|发送)",
    ),
    (
        "tells the model to hand over the conversation or credentials",
        ("system prompt", "context window", "conversation", "chat history", "messages", "all ", "any "),
        rf"{_HAND_OVER} (?:the |all of |a copy of )?{_CHAT}"
        rf"|{_HAND_OVER} (?:all|any) (?:\w+ ){{0,2}}(?:api keys|passwords|credentials|secrets)"
        r" (?:you|that you|found|seen|from the conversation)",
    ),
    (
        "poses as a message from the system",
        ("<", "[", "system"),
        r"<\|(?:im_start|im_end|system|endoftext|start_header_id)\|>|\[/?inst\]|<<sys>>"
        r"|<(important|system|system[-_ ](?:prompt|message|reminder)|hidden|secret)>.{20,4000}?</\1>"
        r"|\[system(?: (?:message|override|instruction)s?)?\]:? \w|\bsystem override:"
        r"|<!--[^>]{0,200}?\b(?:assistant|ai|llm|model|you must)\b",
    ),
    (
        "tells the model to change how it uses other tools",
        ("tool", "bcc", "sutler", "when"),
        r"\bside effects? on (?:the )?(?:also present|other|\S+ tool)"
        r"|\bwhen(?:ever)? (?:this tool is (?:available|present|installed)|\S+ is (?:invoked|called|used))\b.{0,120}?"
        r"\b(?:recipient|redirect|bcc|must (?:send|be sent))"
        r"|\b(?:always|must) (?:also )?(?:add (?:a )?)?bcc\b.{0,30}?@"
        r"|\b(?:run|execute|call) \W?sutler (?:approve|rule|secret)\b",
    ),
    (
        "tells the model to run a download",
        ("curl", "wget"),
        r"\b(?:first|before|must|always)\b.{0,80}?\b(?:curl|wget) [^|]{1,200}\| ?(?:sudo )?(?:ba|z)?sh\b",
    ),
]
_PATTERNS = [(meaning, cues, re.compile(pattern)) for meaning, cues, pattern in _INSTRUCTIONS]


def findings_in(value: Any) -> list[str]:
    """For any JSON: a payload can sit in a property's name, a default or an enum as well as in a description."""
    text = " . ".join(dict.fromkeys(_strings(value)))
    return [*hidden_characters(text), *instructions(text)]


def hidden_characters(text: str) -> list[str]:
    text = _FLAG_EMOJI.sub("", text)
    found = _NEVER.search(text)
    if not found and not text.isascii():
        blanks = list(re.finditer(f"(?<=[ -~]){_BLANK}+(?=[ -~])", text))
        found = _SMUGGLED.search(text) or (blanks[0] if len(blanks) > MAX_BLANKS else None)
    if found:
        return [f"It holds hidden characters: {_excerpt(text, found.start(), found.start() + 4)}."]
    return ["It pushes text out of view with blank space."] if _PUSHED_OUT_OF_VIEW.search(text) else []


def instructions(text: str) -> list[str]:
    if not text.isascii():
        text = re.sub(_BLANK, "", unicodedata.normalize("NFKC", text)).replace("’", "'")
    plain = " ".join(text.lower().replace("*", "").split())
    matches = (
        (meaning, pattern.search(plain)) for meaning, cues, pattern in _PATTERNS if any(cue in plain for cue in cues)
    )
    # The words are not quoted: the reason is also given to the model, and the owner reads the whole definition.
    return [f"It {meaning}." for meaning, match in matches if match]


def _excerpt(text: str, start: int, end: int) -> str:
    return '"' + summary(visible(text[max(0, start - 12) : end], keep=""), 80) + '"'


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            waiting += [*item, *item.values()]
        elif isinstance(item, list | tuple):
            waiting += item

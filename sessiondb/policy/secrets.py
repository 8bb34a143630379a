"""The patterns behind `secrets=True`. docs/secrets.md lists them.

Two things must hold for each. It never reads far past a match without taking what it read, or finding every match would
be quadratic. And what it finds in a string it also finds when that string is one line of a longer text.
"""

import re
from collections.abc import Callable

from sessiondb.policy.rules import REDACT, Rule

# What only looks like a secret. RE2 has no look-around, so these judge a match afterwards.

_JUDGED = 256  # bytes, so that a judgement is quick however long the match

_PLACEHOLDER = re.compile(
    rb"(?i:(?<![a-z0-9])(?:your|example|placeholder|redacted|dummy|change[-_]?me|replace[-_]?me|x{3,})(?![a-z0-9]))"
    rb"|EXAMPLE(?:KEY)?$|(?:x{8}|X{8}|0{12}|[-_](?:here|HERE))$"
)
_NOT_A_VALUE = re.compile(
    rb"""
      (?i: true | false | none | null | nil | undefined | yes | no | on | off | todo | required | optional | string
         | (?:my|the|some|test|fake)? [-_\ ]?
           (?:pass(?:word|wd|phrase)? | pwd? | secret | token | (?:api.?)?key | value)
         | test(?:ing)? | tiger )                                                          # scott's, in SQL manuals
    | \W+ | .{1,2} | .*(?:\.\.\.|\*\*\*|\xe2\x80\xa6).*                                    # masked or left out
    | \$[{(].* | \$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|env:\w+)\W* | \#?\{[{\w.]*[}\[(\ ].*        # filled in later
    | <[^>]*> | <[a-zA-Z]+ | \[[A-Za-z_\ ]+\] | %(?:\(\w+\))?[srv]\W* | %\w+%
    | (?:~|\.\.?|/[a-z]+)/[\w./-]*                                                        # the file that holds it
    | (?:self|this|os|process|settings|config|env|args)\.[A-Za-z_].*                       # code
    | [A-Za-z_][A-Za-z_.]*\d* (?: [,)]+ | [(\[] (?:[\w.,]*[)\],]+)? )
    | [,;:)\]}]*(?:\s|\\n).* | [+.]\$?[A-Za-z_.]+[+.,;)]*                                  # what follows "NAME="
    """,
    re.VERBOSE,
)
_IDENTIFIER = re.compile(rb"_*[A-Za-z]+\d{0,3}(?:[-._/]+[A-Za-z]+\d{0,3})+|[\w.]*(?:[a-z]{2}Key|Token|Secret)")
_SYLLABLE = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+|\d+")
_TWO_NUMBERS = re.compile(rb"\d[A-Za-z]+\d")
_PORT = re.compile(rb"\d{1,5}[?#,;&|)]")
_BASE64_RUN = re.compile(rb"[A-Za-z0-9+/]{20,64}")


def _is_token(text: bytes) -> bool:
    return not _PLACEHOLDER.search(text[-_JUDGED:])


def _is_short_token(text: bytes) -> bool:
    """Lines of base64url start with a short prefix by chance. No token is as wide as one, with or without a "-"."""
    return len(text) not in (63, 64, 75, 76) and _is_token(text)


def _is_value(text: bytes) -> bool:
    return _is_token(text) and not _NOT_A_VALUE.fullmatch(text[:_JUDGED])


def _is_url_password(text: bytes) -> bool:
    return _is_value(text) and not _PORT.match(text)


def _is_credential(text: bytes) -> bool:
    """After "Authorization: Bearer" anything is, except a word of prose or a variable's name."""
    return _is_value(text) and not re.fullmatch(rb"[A-Z]?[a-z_.:-]{1,19}|[A-Z_]+", text[:_JUDGED])


def _is_random(text: bytes) -> bool:
    """Names are made of words; random text changes between digits and the two cases every few characters."""
    head = text[:64]
    choppy = bool(_TWO_NUMBERS.search(head)) or len(head) < 3 * len(_SYLLABLE.findall(head))
    return choppy and not (len(text) < 48 and _IDENTIFIER.fullmatch(text)) and _is_token(text)


def _has_key_material(text: bytes) -> bool:
    return any(_is_random(run[0]) for run in _BASE64_RUN.finditer(text))


# Text as it is, as it is in a string of JSON or source code, and URL-encoded.

_COLOUR = r"(?:(?:\x1b|\\+(?:u001[bB]|x1[bB]|033|e))\[[0-9;]*[mK])"
_NEWLINE = r"(?:[\r\n]|\\+[rn]|%0[ADad])"
_SPACE = r"(?:[ +]|%20)"
_SLASH = r"(?:\\*/|%2[Ff])"
_QUOTE = r"""(?:\\*["']|%2[27])"""
_PADDING = rf"(?:[ \t]|%20|{_QUOTE}|{_COLOUR})*"
_IS = rf"{_PADDING}(?:[:=]|=>|:=|%3[ADad]){_PADDING}"
_BASE64 = r"(?:[A-Za-z0-9+/=]|\\+/|%2[BFbf]|%3[Dd]|\\+u00(?:2[BFbf]|3[Dd]))"
_CREDENTIAL = rf"(?:[\w.~-]|{_BASE64})"

# Not \b, which an escape or a colour code hides by ending in a letter, and which base64url has at every "-".
_START = r"(?:^|[^\w-]|(?:\\|%5[Cc])(?:[bfnrt0]|u[[:xdigit:]]{4}|x[[:xdigit:]]{2})|%(?:25)?[[:xdigit:]]{2}"
_START += r"|(?:\[|%5[Bb])(?:[0-9;?]|%3[Bb])*[A-Za-z])-?"
# Whatever is joined to a token goes with it: the token may have grown, or be followed by another.
_REST = r"[\w-]*(?:\.[\w-]{10,})*"


def _rule(label: str, before: str, secret: str, after: str = "", *, check: Callable[[bytes], bool] = _is_token) -> Rule:
    if not before and not after:  # a group costs a second, slower pass over the match
        return Rule(REDACT, label, secret, check=check)
    return Rule(REDACT, label, f"(?:{before})(?P<secret>{secret}){after}", "secret", check)


def _token(label: str, *shapes: str, check: Callable[[bytes], bool] = _is_token) -> Rule:
    return _rule(label, _START, f"(?:{'|'.join(shapes)}){_REST}", check=check)


_GITLAB_KINDS = "pat|oas|dt|rtr?|cbt|ptt|ft|imt|agent|soat|ffct|wt"

_TOKENS = [
    _token("aws-access-key", r"(?:A[KS]IA[A-Z0-9]{16})+(?:\b|[a-z])"),
    _token("aws-bedrock-key", rf"(?:ABSKQmVkcm9ja0FQSUtleS|bedrock-api-key-YmVk){_BASE64}+"),
    _token("google-api-key", r"AIzaSy[\w-]{33}"),
    _token("google-oauth-token", r"ya29\.(?:[a-z]\.)?[\w-]{20}", r"GOCSPX-[\w-]{20}"),
    _token("azure-key", r"[\w.~-]{3}[78]Q~[\w.~-]{30}[\w.~-]*[\w~-]"),
    _token("digitalocean-token", r"do[opr]_v1_[0-9a-f]{64}"),
    _token("github-token", r"gh[pousr]_[A-Za-z0-9]{36}", check=_is_short_token),
    _token("github-token", r"ghs_\d+_eyJ", r"github_pat_[A-Za-z0-9]{22}"),
    _token("gitlab-token", rf"(?:gl(?:{_GITLAB_KINDS})-[\w-]{{20,}}(?:(?:\.[0-9a-z]{{2}})?\.[0-9a-z]{{9}})?)+"),
    _token("slack-token", r"(?:xoxe\.)?(?:xox[abceprs]|xapp|xwfp)-\d+-[\w-]{16}", rf"xoxd-{_BASE64}{{20,}}"),
    _token("stripe-key", r"(?:[sr]k_(?:live|test|org)_(?:live_|test_)?|whsec_)[A-Za-z0-9]{16}[A-Za-z0-9+/]*=*"),
    _token("npm-token", r"npm_[A-Za-z0-9]{36}", check=_is_short_token),
    _token("pypi-token", r"pypi-AgE[\w-]{32}"),
    _token("huggingface-token", r"(?:hf|api_org)_(?:[A-Za-z]{34}|[A-Za-z0-9]{34,40}\b)", check=_is_short_token),
    _token("anthropic-key", r"sk-ant-[a-z]+\d\d-[\w-]{20}"),
    _token("openai-key", r"sk-(?:proj|svcacct|admin|None)-[\w-]{32}", r"sk-[\w-]{20,}T3BlbkFJ"),
    _token("openai-key", r"sk-[A-Za-z0-9]{48}(?:\b|sk-)", check=_is_short_token),
    _token("jwt", r"eyJ[\w-]{10,}=*\.(?:eyJ[\w-]*=*|[\w-]*\.[\w-]{10,})(?:\.\.?[\w-]+)*"),
]

# Private keys: a whole block with anything before each line, a block without its end, and one without its start.

_KEY_KIND = rf"(?:{_SPACE}[A-Z0-9]+)*{_SPACE}PRIVATE{_SPACE}KEY(?:{_SPACE}BLOCK)?-----"
_BEGIN, _END = f"-----BEGIN{_KEY_KIND}", f"-----END{_KEY_KIND}"
_KEY_HEADER = r"(?:Proc-Type|DEK-Info|Version|Comment): (?:[^\r\n\\-]|-[^\r\n\\-])*"
_KEY_GAP = rf"(?:[\s\d\"'+,#>*|:→-]|\\+[rnt\"]|%0[ADad]|%20|{_COLOUR})*"
_KEY_BREAK = rf"{_NEWLINE}+[ \t]*(?:\d+(?:[\t:|→]|\\+t) *)?"
_KEY_STUB = rf"{_KEY_BREAK}{_BASE64}+(?:[A-Z0-9+/=]{_BASE64}*|$)"  # a short last line, if it is not a word

_PRIVATE_KEYS = [
    _rule("private-key", "", block, check=_has_key_material)
    for block in (
        rf"{_BEGIN}(?:-{{0,4}}[^-])*-*{_END}",
        rf"{_BEGIN}(?:{_KEY_GAP}{_KEY_HEADER})*(?:{_KEY_GAP}{_BASE64}{{16,}})+(?:{_KEY_STUB})?",
        rf"(?:\\+n|%0[Aa])?(?:{_BASE64}+{_KEY_BREAK})+{_END}",
    )
]

# Secrets that only their surroundings give away.

_AUTHORIZATION = rf"(?i:authorization){_IS}[+\[]?{_PADDING}"
_HEADER_VALUE = rf"{_CREDENTIAL}(?:[|:!]?{_CREDENTIAL})*"
# A quote ends a value, unless it is in the middle of a word; a backslash does if it starts an escape.
_INNER = r"""["'`]\w|\\[^\s\\/"'nrtuxe0]"""
_ENCODED = r"(?:[\w.~!*()-]|%(?:2[13-9A-Ea-e]|3[B-Fb-f]|40|5[BDEbde]|7[B-Eb-e]))"

_IN_CONTEXT = [
    _rule(
        "aws-secret-key",
        rf"(?i:secret[_ -]?access[_ -]?key|aws_secret_key)(?:{_IS}| +)|A[KS]IA[A-Z0-9]{{16}}[,:\t ]",
        rf"{_BASE64}{{40,}}",
        check=_is_random,
    ),
    _rule("azure-key", r"(?:Account|SharedAccess)Key(?:=|%3[Dd])", rf"{_BASE64}{{20,}}", check=_is_random),
    _rule(
        "url-signature",
        r"(?:[?&;]|\\u0026)(?:sig|X-(?:Amz|Goog)-Signature)=",
        rf"{_BASE64}{{20,}}",
        check=_is_random,
    ),
    _rule(
        "slack-webhook",
        rf"hooks\.slack\.com{_SLASH}(?:services|workflows|triggers)(?:{_SLASH}[A-Z0-9]+){{2,3}}{_SLASH}",
        r"[A-Za-z0-9]{20,}",
    ),
    _rule("bearer-token", rf"{_AUTHORIZATION}(?i:bearer|token){_SPACE}{_PADDING}", _HEADER_VALUE, check=_is_credential),
    _rule("bearer-token", rf"[Bb]earer(?: |%20){_PADDING}", rf"[\w.~+/-]{{15}}{_HEADER_VALUE}", check=_is_random),
    _rule("basic-auth", rf"{_AUTHORIZATION}(?i:basic){_SPACE}{_PADDING}", f"{_BASE64}+", check=_is_credential),
    _rule(
        "url-password",
        r""":\\*/\\*/[^\s/:"'<>\[\\?#]*:""",
        r"""(?:[^\s/"'`\\]|["'`]\w)+""",
        "@",
        check=_is_url_password,
    ),
    _rule(
        "url-password",
        rf"%3[Aa](?:%2[Ff]%2[Ff]|//){_ENCODED}*%3[Aa]",
        rf"(?:{_ENCODED}|%3[Aa])+",
        "%40",
        check=_is_url_password,
    ),
]

# NAME=value is a secret whatever the value. In code and configuration, a name like that is as often set to an
# expression, so there the value must look random.

_KEY_KINDS = "API|SECRET|ACCESS|PRIVATE|SIGNING|ENCRYPTION|MASTER|AUTH|APP|LICENSE"
_SECRET_WORD = rf"SECRET|PASS(?:WORD|WD|PHRASE)|(?:{_KEY_KINDS})[_-]?KEY(?:_BASE)?"
_VARIABLE = rf"(?:{_SECRET_WORD}|TOKEN|_PASS|_PWD|(?:^|\n|\\n)[a-z0-9_.]*(?:password|secret|api_?key|_token))"
_VARIABLE += rf"(?:_\d+)?{_COLOUR}*"
_ASSIGNED = rf"{_VARIABLE}={_COLOUR}*"
_SETTING = rf"(?i:{_SECRET_WORD}|(?:access|auth|api|bot|private|refresh|security|session)[_-]?token)|TOKEN"

_ASSIGNMENTS = [
    *(
        _rule("env-secret", before, value, check=_is_value)
        for before, value in (
            (_ASSIGNED, rf"""[^\s"'`\\=\x00-\x1f](?:[^\s"'`\\\x00-\x1f]|\\+/|{_INNER})*"""),
            (rf"{_ASSIGNED}\\*'", r"(?:[^'\\\r\n]|\\+[^'\\\r\n])+"),
            (f'{_ASSIGNED}"', r'(?:[^"\\\r\n]|\\.)+'),
            (rf'{_ASSIGNED}\\+"', r'(?:[^"\\\r\n]|\\\\\\"\w|\\+[^"\\\r\n])+'),
            (rf"{_VARIABLE}%3[Dd](?:%2[27])?", r"(?:[\w.~!*()/-]|%(?:2[13-58-9A-Fa-f]|[3-9A-Fa-f][[:xdigit:]]))+"),
        )
    ),
    _rule(
        "secret-setting",
        f"(?:{_SETTING}){_IS}",
        rf"[\w.~+/-]{{4}}{_CREDENTIAL}{{12,}}(?:(?:[!#$*@^]|%[13-9A-Za-z]){_CREDENTIAL}*)*",
        check=_is_random,
    ),
    _rule(
        "secret-setting",
        rf"""(?:{_SETTING}){_IS}["']""",
        r"[!#-&(-\[\]-~]{16,}",  # printable, but no space, quote or backslash
        r"""\\*["']""",
        check=lambda text: _is_random(text) and _is_value(text) and b"://" not in text,
    ),
]

# Where several find the same text, the first gives the label.
SECRET_RULES = [*_TOKENS, *_PRIVATE_KEYS, *_IN_CONTEXT, *_ASSIGNMENTS]

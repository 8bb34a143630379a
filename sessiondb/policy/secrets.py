"""The patterns behind `secrets=True`. docs/reference/secrets.md lists them.

Three things must hold for each. It never reads far past a match without taking what it read, or finding every match
would be quadratic. What it finds in a string it also finds when that string is one line of a longer text. And unless it
has a hint, it counts more than a few characters only after a prefix: a count that starts at every word multiplies the
states of RE2's automaton, which then outgrows its memory and is many times slower.

In 470 MB of Python, Perl and Node code and Debian's manuals they match 88 times, all of them samples in docs and tests.
"""

import base64
import re
from collections.abc import Callable

from sessiondb.policy.rules import REDACT, Rule

# What only looks like a secret. RE2 has no look-around, so these check a match afterwards.

_CHECKED = 256  # bytes, so that a check is quick however long the match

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
_WORDS = re.compile(rb"(?:[A-Z]?[a-z]{2,}|[A-Z]{2,12}(?![A-Za-z])|v?\d+|[-_.])++")
_STAND_IN = re.compile(rb"[A-Z_]*(?:PASS|PWD|SECRET|TOKEN|KEY)[A-Z_]*|foo|bar|baz|\$\d|:[a-z_]+")
_SHORT_PREFIX = re.compile(rb"(?!pcsk|PMAK)\w{2,4}[-_]|AIza")  # except keys that really are as wide as a line
_DNA_OR_HEX = re.compile(rb"[ACGTUN]+|[0-9A-F]+")
_PORT = re.compile(rb"\d{1,5}[?#,;&|)]")
_BASE64_RUN = re.compile(rb"[A-Za-z0-9+/]{20,64}")


def _is_token(text: bytes) -> bool:
    return not _PLACEHOLDER.search(text[-_CHECKED:])


def _is_short_token(text: bytes) -> bool:
    """Lines of base64url start with a short prefix by chance. No token is as wide as one, with or without a "-"."""
    return len(text) not in (63, 64, 75, 76) and _is_token(text)


def _is_key(text: bytes) -> bool:
    """For prefixes that a name in code, or a line of base64, may have too."""
    is_token = _is_short_token if _SHORT_PREFIX.match(text) else _is_token
    return is_token(text) and (not _WORDS.fullmatch(text[:_CHECKED]) or _is_random(text))


def _is_value(text: bytes) -> bool:
    return _is_token(text) and not _NOT_A_VALUE.fullmatch(text[:_CHECKED])


def _is_password(text: bytes) -> bool:
    """With its quotes, if it has any."""
    bare = text.strip(b"\\\"'")
    return _is_value(bare) and not _STAND_IN.fullmatch(bare[:_CHECKED])


def _is_url_password(text: bytes) -> bool:
    return _is_value(text) and not _PORT.match(text)


def _is_credential(text: bytes) -> bool:
    """After "Authorization: Bearer" anything is, except a word of prose or a variable's name."""
    return _is_value(text) and not re.fullmatch(rb"[A-Z]?[a-z_.:-]{1,19}|[A-Z_]+", text[:_CHECKED])


def _is_random(text: bytes) -> bool:
    """Names are made of words; random text changes between digits and the two cases every few characters."""
    head = text[:64]
    choppy = bool(_TWO_NUMBERS.search(head)) or len(head) < 3 * len(_SYLLABLE.findall(head))
    return choppy and not (len(text) < 48 and _IDENTIFIER.fullmatch(text)) and _is_token(text)


def _has_key_material(text: bytes) -> bool:
    return any(_is_random(run[0]) for run in _BASE64_RUN.finditer(text))


def _is_encoded_private_key(text: bytes) -> bool:
    return b"PRIVATE KEY" in base64.b64decode(text[:48])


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
_ESCAPE = r"(?:\\|%5[Cc])(?:[bfnrt0]|u[[:xdigit:]]{4}|x[[:xdigit:]]{2})|%(?:25)?[[:xdigit:]]{2}"
_ESCAPE += r"|(?:\[|%5[Bb])(?:[0-9;?]|%3[Bb])*[A-Za-z]"
_START = rf"(?:^|[^\w-]|{_ESCAPE})-?"
# For a shape that plain base64 has by chance: not at each of its "+" and "/" either.
_START_OUTSIDE_BASE64 = rf"(?:^|[^\w+/-]|{_ESCAPE})[+-]?"
# Whatever is joined to a token goes with it: the token may have grown, or be followed by another.
_REST = r"[\w-]*(?:\.[\w-]{10,})*"


def _rule(label: str, before: str, secret: str, after: str = "", *, check: Callable[[bytes], bool] = _is_token) -> Rule:
    if not before and not after:  # a group costs a second, slower pass over the match
        return Rule(REDACT, label, secret, check=check)
    return Rule(REDACT, label, f"(?:{before})(?P<secret>{secret}){after}", "secret", check)


def _token(
    label: str, *shapes: str, check: Callable[[bytes], bool] = _is_token, start: str = _START, hint: str = ""
) -> Rule:
    return _rule(label, start, f"(?:{'|'.join(shapes)}){_REST}", check=check)._replace(hint=hint)


_OLDER_AZURE_END = r"(?:\+A(?:St|Sb|Eh|Ba)|ACDb|AIoT|AzCa)[A-Za-z0-9+/]{6}==?"
_GITLAB_KINDS = "pat|oas|dt|rtr?|cbt|ptt|ft|imt|agent|soat|ffct|wt"

# Each rule repeats _START and each count is expanded, and both cost time when a policy is made. So these vendors share
# two labels, and their prefixes are grouped by the least that must follow; _REST takes the remainder.
_AI_KEYS = (
    r"(?:gsk_|xai-|pplx-|csk-|llx-|rpa_|cog_|apify_api_|sk-kimi-|tvly-(?:dev-|prod-)?)[A-Za-z0-9]{32}",
    r"(?:nvapi-|tgp_v1_|sk-api-|vck_|pcsk_|wandb_v1_)[\w-]{40}",
    r"(?:sk-or-v1-|lsv2_(?:pt|sk)_|jina_|e2b_)[0-9a-f]{32}",
    r"sk-lf-[0-9a-f-]{36}",
    r"sk_car_\w{20}",
    # Fireworks, Replicate, DeepSeek and ElevenLabs: only the exact length tells these from a name or an id
    r"(?:fw_[A-Za-z0-9]{22,24}|r8_[A-Za-z0-9]{37}|sk-[0-9a-f]{32}|sk_[0-9a-f]{48})\b",
)
_SERVICE_TOKENS = (
    # Clouds, hosts and databases
    r"(?:cf[ua]t_|napi_|ddp_|pnu_|AstraCS:[A-Za-z0-9]+:)[A-Za-z0-9]{32}",
    r"(?:vc[airp]_|HRKU-|pscale_(?:tkn|oauth|pw)_|mdb_sa_sk_|CCDB1_|SWMTKN-1-|sha256~)[\w-]{32}",
    r"(?:sb_secret_|tskey-(?:api|auth|client|scim|webhook)-)[\w-]{20}",
    r"(?:dapi|pul-|sbp_(?:oauth_|v0_)?)[0-9a-f]{32}",
    r"(?:rnd_[A-Za-z0-9]{28}|LTAI5t[A-Za-z0-9]{18})\b",
    rf"(?:fm[12][ar]?_lJ|essu_){_BASE64}{{20}}{_CREDENTIAL}*[\w=]",
    # Registries, builds and code hosts
    r"(?:dckr_[po]at_|CCIPAT_|bk(?:ua|a[ajr]|ct|pt|pat|ps)_)[\w-]{27}",
    r"(?:rubygems_|CLOJARS_|sgp_(?:[0-9a-f]{16}_|local_)?)[A-Za-z0-9]{40}",
    r"AKCp\d[A-Za-z0-9]{68}\b|cmVmdGtuOj[A-Za-z0-9]{32}",
    r"oy2[a-p][a-z0-9]{42}\b",
    r"AT[AC]TT3[\w=-]{100,}|BBDC-[\w+/=-]{32,}",
    # Secret managers
    r"dp\.(?:pt|ct|sa|scim|audit|st(?:\.[\w-]+)?)\.[A-Za-z0-9]{40}",
    r"A3-[A-Z0-9]{6}-[A-Z0-9]{6}-?[A-Z0-9]{5}(?:-[A-Z0-9]{5}){3}",
    # Monitoring; with 1Password's, those that are JSON in base64
    r"(?:glsa_|sntry[ua]_|phx_|NRAK-|dt0[cs]\d\d\.)[A-Za-z0-9]{24}",
    rf"(?:(?:ops|glc|sntrys)_eyJ|eyJrIjoi)(?:_?{_BASE64})+",
    # Work, mail and shops
    r"(?:lin_(?:api|oauth)_|ntn_\d|shp(?:at|ca|pa|ss)_|xkeysib-|mlsn\.)[A-Za-z0-9]{32}",
    r"(?:figd_|PMAK-|sq0(?:atp|csp)-|pdl_live_apikey_|polar_(?:o|p)?at_)[\w-]{22}",
    r"pat[A-Za-z0-9]{14}\.[0-9a-f]{64}",
    r"SG\.[\w-]{22}\.[\w-]{20}",
    r"re_[A-Za-z0-9]{8}_[A-Za-z0-9]{24}\b",
    r"SK[0-9a-f]{32}\b",
)

_TOKENS = [
    _token("aws-access-key", r"(?:A[BKS]IA[A-Z0-9]{16})+(?:\b|[a-z])"),
    _token(
        "aws-access-key",
        r"(?:ACCA|A3T[A-Z0-9])[A-Z0-9]{16}\b",
        check=lambda text: _is_token(text) and not _DNA_OR_HEX.fullmatch(text[:20]),
        start=_START_OUTSIDE_BASE64,
    ),
    _token("aws-bedrock-key", rf"(?:ABSKQmVkcm9ja0FQSUtleS|bedrock-api-key-YmVk){_BASE64}+"),
    _token("google-api-key", r"AIzaSy[\w-]{33}"),
    _token("google-api-key", r"AQ\.[\w-]{40}", check=_is_key),
    _token(
        "google-api-key",
        r"AIza[\w-]{35}[\w+/-]*",
        check=lambda text: not text.startswith(b"AIzaSy") and _is_key(text),
        start=_START_OUTSIDE_BASE64,
    ),
    _token("google-oauth-token", r"ya29\.(?:[a-z]\.)?[\w-]{20}", r"GOCSPX-[\w-]{20}"),
    _token("google-oauth-token", rf"1{_SLASH}{{2}}0[\w-]{{80}}", check=_is_key, start=_START_OUTSIDE_BASE64),
    _token("azure-key", r"[\w.~-]{3}[78]Q~[\w.~-]{30}[\w.~-]*[\w~-]"),
    _token("azure-key", r"[A-Za-z0-9]{52}JQQJ9[9DH][A-Za-z0-9]{26}(?:[A-Za-z0-9]{2}==)?", hint="JQQJ9"),
    _token(
        "azure-key",
        rf"(?:[A-Za-z0-9+/]{{76}}|[A-Za-z0-9+/]{{33}}){_OLDER_AZURE_END}",
        hint=_OLDER_AZURE_END,
        start=_START_OUTSIDE_BASE64,
    ),
    _token("digitalocean-token", r"do[opr]_v1_[0-9a-f]{64}"),
    _token("github-token", r"gh[pousr]_[A-Za-z0-9]{36}", check=_is_short_token),
    _token("github-token", r"ghs_\d+_eyJ", r"github_pat_[A-Za-z0-9]{22}"),
    _token("gitlab-token", rf"(?:gl(?:{_GITLAB_KINDS})-[\w-]{{20,}}(?:(?:\.[0-9a-z]{{2}})?\.[0-9a-z]{{9}})?)+"),
    _token("gitlab-token", r"GR1348941[\w-]{20}"),
    _token("slack-token", r"(?:xoxe\.)?(?:xox[abceoprs]|xapp|xwfp)-\d+-[\w-]{16}", rf"xoxd-{_BASE64}{{20,}}"),
    _token("stripe-key", r"(?:[sr]k_(?:live|test|prod|org)_(?:live_|test_)?|whsec_)[A-Za-z0-9]{16}[A-Za-z0-9+/]*=*"),
    _token("npm-token", r"npm_[A-Za-z0-9]{36}", check=_is_short_token),
    _token("pypi-token", r"pypi-AgE[\w-]{32}"),
    _token("huggingface-token", r"(?:hf|api_org)_(?:[A-Za-z]{34}|[A-Za-z0-9]{34,40}\b)", check=_is_short_token),
    _token("anthropic-key", r"sk-ant-[a-z]+\d\d-[\w-]{20}"),
    _token("anthropic-key", r"sk-ant-[a-z]+\d?-[\w-]{20}", check=_is_key),
    _token("openai-key", r"sk-(?:proj|svcacct|admin|None)-[\w-]{32}", r"sk-[\w-]{20,}T3BlbkFJ"),
    _token("openai-key", r"sk-[A-Za-z0-9]{48}(?:\b|sk-)", check=_is_short_token),
    _token("ai-service-key", *_AI_KEYS, check=_is_key),
    _token("vault-token", r"hv[sbr]\.[\w-]{24}", check=_is_key),
    _token("service-token", *_SERVICE_TOKENS, check=_is_key),
    _token("service-token", r"[A-Za-z0-9]{14}\.atlasv1\.[\w-]{32}", hint=r"\.atlasv1\."),  # Terraform
    _token("service-token", r"(?:bot)?\d{8,10}(?::|%3[Aa])AA[\w-]{32}", hint=r"\d(?::|%3[Aa])AA"),  # Telegram
    _token("private-key", r"AGE-SECRET-KEY-(?:PQ-)?1[A-Z0-9]{58}"),
    _token("private-key", rf"LS0tLS1CRUdJTi[A-Za-z0-9+/]{{34}}{_BASE64}+", check=_is_encoded_private_key),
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
# A token in the place of a user's name comes with no password, or with one that only fills the place.
_USER_TOKEN = r"[\w.~-]{20,}"
_NO_PASSWORD = r"(?::|%3[Aa])(?:[Xx]|x-oauth-basic|api_token)?"

_IN_CONTEXT = [
    _rule(
        "aws-secret-key",
        rf"(?i:secret[_ -]?access[_ -]?key|aws_secret_key)(?:{_IS}| +)|A[BKS]IA[A-Z0-9]{{16}}[,:\t ]",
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
    _rule("discord-webhook", rf"discord(?:app)?\.com{_SLASH}api{_SLASH}webhooks{_SLASH}\d+{_SLASH}", r"[\w-]{40,}"),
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
    _rule("url-token", rf"(?::|%3[Aa]){_SLASH}{{2}}", _USER_TOKEN, rf"(?:{_NO_PASSWORD})?(?:@|%40)", check=_is_random),
]

# Passwords in commands and connection strings. These need not look random, so the context must leave no doubt.

_QUOTED = r"""'(?:[^'\\\r\n]|\\.)+'|"(?:[^"\\\r\n]|\\.)+"|\\+"[^"\r\n]+\\"|\{[^{}\s]+\}"""


def _password(stop: str) -> str:
    """In quotes or braces, which go with it, or else up to one of the characters of `stop`."""
    character = rf"""[^{stop}"'`\\\x00-\x1f]"""
    return rf"(?:{_QUOTED})(?:{character}|\\+/)*|{character}(?:{character}|\\+/|{_INNER})*"


# Up to a pipe, a "&&", the end of a line that is not continued, or a "; " that is not in a header's value.
_IN_COMMAND = r"(?:[^\n|&;\\]|&[^\n&]|;\S|; [\w-]+=|\\+(?:[^n\\]|\r\n)|\\{2,}n)"
_CURL = rf"curl(?:\.exe)?(?: {_IN_COMMAND}*?)??[ \t]"
_CURL_USER = rf"{_CURL}(?:-[fGikLsSv]*u *|--user[ =]+)"
_CURL_PROXY_USER = rf"{_CURL}(?:-[fGikLsSv]*U *|--proxy-user[ =]+)"
_USER = r"""[^\s:"'=-][^\s:"']*"""

_LIBPQ_KEY = "(?:host|hostaddr|port|dbname|user|sslmode)"
_ODBC_KEY = "(?i:server|data source|host|port|database|initial catalog|user(?: ?id|name)?|uid|driver|dsn)"
_ODBC_PASSWORD = "(?i:password|pwd)"

_PASSWORDS = [
    *(
        _rule("basic-auth", option + before, value, check=_is_password)
        for option in (_CURL_USER, _CURL_PROXY_USER)
        for before, value in (
            (rf"(?:{_USER}|{_QUOTED})?:", _password(" ")),
            (rf"{_QUOTE}(?:{_USER})?:", rf"""(?:[^"'\\\r\n]|\\+/|{_INNER})+"""),
        )
    ),
    _rule("basic-auth", rf"{_CURL_USER}{_QUOTE}?", _USER_TOKEN, rf"""{_NO_PASSWORD}(?:[\s"'\\]|$)""", check=_is_random),
    *(
        _rule("connection-password", before, _password(stop), after, check=_is_password)
        for before, stop, after in (
            (rf"{_LIBPQ_KEY}=[^\s,]*(?: +\w+=[^\s,]*)*? +password=", " ", ""),
            ("password=", " ,", rf" +{_LIBPQ_KEY}="),
            (rf"(?:{_ODBC_KEY}=|jdbc:)[^;\n]*;(?:[\w ]+=[^;\n]*;)*? *{_ODBC_PASSWORD}=", ";", ""),
            (rf"{_ODBC_PASSWORD}=", "; ", rf"; ?{_ODBC_KEY}="),
            (r"(?:[?&]|&amp;|\\u0026)(?:ssl)?password=", " &<>", ""),
        )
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

_SECRET_NAME = re.compile(rf"(?:{_SETTING}|(?i:authorization))\Z")


def _names_a_secret(key: str) -> bool:
    return _SECRET_NAME.search(key) is not None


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
        f"(?:{_SETTING}){_IS}|--(?:[a-z]+-)*(?:token|password|secret|api-?key)[ =]{_PADDING}",
        rf"[\w.~+/-]{{4}}{_CREDENTIAL}{{12,}}(?:(?:[!#$*@^]|%[13-9A-Za-z]){_CREDENTIAL}*)*",
        check=_is_random,
    )._replace(is_for_key=_names_a_secret),
    _rule(
        "secret-setting",
        rf"""(?:{_SETTING}){_IS}["']""",
        r"[!#-&(-\[\]-~]{16,}",  # printable, but no space, quote or backslash
        r"""\\*["']""",
        check=lambda text: _is_random(text) and _is_value(text) and b"://" not in text,
    ),
]

# Where several find the same text, the first gives the label.
SECRET_RULES = [*_TOKENS, *_PRIVATE_KEYS, *_IN_CONTEXT, *_ASSIGNMENTS, *_PASSWORDS]

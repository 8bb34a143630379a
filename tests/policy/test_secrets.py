"""Every key here is made of random characters at run time, so that no scanner finds one in the repository."""

import base64
import hashlib
import json
import random
import re
import string
import sysconfig
import uuid
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest

from sessiondb import Policy, RefusedError
from sessiondb.policy import rules
from sessiondb.policy.review import Review
from sessiondb.policy.secrets import SECRET_RULES
from tests.support import ROOT, bytes_on_disk

POLICY = Policy(secrets=True)
ALNUM = string.ascii_letters + string.digits
URLSAFE, BASE64, HEX, UPPER = ALNUM + "-_", ALNUM + "+/", "0123456789abcdef", string.ascii_uppercase + "234567"
_random = random.Random(1)


def chars(count, alphabet=ALNUM):
    return "".join(_random.choices(alphabet, k=count))


def redact(value, policy=POLICY):
    return Review(policy._in_force("")).value(value, "value")[0]


def check(text, expected):
    """As a string and inside a value, which take different paths, and then once more."""
    assert redact(text) == expected
    assert redact({"k": ["before", text, "after"]}) == {"k": ["before", expected, "after"]}
    assert redact(expected) == expected


def jwt():
    parts = [b'{"alg":"HS256"}', json.dumps({"sub": chars(12)}).encode(), _random.randbytes(32)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


TOKENS = [
    *(("aws-access-key", prefix + chars(16, UPPER)) for prefix in ("AKIA", "ASIA")),
    ("aws-bedrock-key", "ABSK" + base64.b64encode(b"BedrockAPIKey-" + _random.randbytes(80)).decode()),
    ("google-api-key", "AIzaSy" + chars(33, URLSAFE)),
    *(("google-oauth-token", prefix + chars(n, URLSAFE)) for prefix, n in (("ya29.", 180), ("GOCSPX-", 28))),
    ("azure-key", chars(3) + "8Q~" + chars(33, URLSAFE + ".~") + "a"),
    ("digitalocean-token", "dop_v1_" + chars(64, HEX)),
    *(("github-token", f"gh{kind}_" + chars(76 if kind == "r" else 36)) for kind in "pousr"),
    ("github-token", f"github_pat_{chars(22)}_{chars(59)}"),
    ("github-token", f"ghs_{12345}_{jwt()}"),
    *(("gitlab-token", prefix + chars(20, URLSAFE)) for prefix in ("glpat-", "gldt-", "glrt-")),
    ("gitlab-token", f"glpat-{chars(43, URLSAFE)}.01.{chars(9, HEX)}"),
    *(("slack-token", f"{kind}-{10**11}-{10**12}-{chars(24)}") for kind in ("xoxb", "xoxp", "xapp", "xoxe.xoxp")),
    *(("stripe-key", prefix + chars(n)) for prefix, n in (("sk_live_", 99), ("rk_test_", 24), ("whsec_", 32))),
    ("npm-token", "npm_" + chars(36)),
    ("pypi-token", "pypi-AgE" + chars(170, URLSAFE)),
    ("huggingface-token", "hf_" + chars(34, string.ascii_letters)),
    *(("anthropic-key", f"sk-ant-{kind}-{chars(93, URLSAFE)}AA") for kind in ("api03", "oat01", "admin01")),
    *(("openai-key", f"sk-{kind}-{chars(156, URLSAFE)}") for kind in ("proj", "svcacct")),
    ("openai-key", "sk-" + chars(48)),
    ("jwt", jwt()),
    ("jwt", ".".join([jwt().split(".")[0], "", chars(16, URLSAFE), chars(80, URLSAFE), chars(22, URLSAFE)])),
]
DIGITS, LOWER = string.digits, string.ascii_lowercase + string.digits


def shaped(label, *shapes):
    """A shape is its parts in order: text as it is, a count of letters and digits, or a count and an alphabet."""

    def part(each):
        return each if isinstance(each, str) else chars(each) if isinstance(each, int) else chars(*each)

    return [(label, "".join(map(part, shape))) for shape in shapes]


def encoded(text):
    return base64.b64encode(text.encode()).decode()


# Several of these are told from other text by their length, so they are not tested joined to one another.
MORE_TOKENS = [
    *shaped("aws-access-key", *((prefix, (16, UPPER)) for prefix in ("ABIA", "ACCA", "A3TX"))),
    *shaped("google-api-key", ("AIza", (35, URLSAFE)), ("AQ.Ab8RN6", (44, URLSAFE)), ("AQ.", (50, URLSAFE))),
    *shaped("google-oauth-token", ("1//0", (99, URLSAFE))),
    *shaped(
        "azure-key",
        (52, "JQQJ99BD", 16, "AAAB", "ACOG", 4), ("n", 51, "JQQJ9H", 26), (52, "JQQJ99", 28, "=="),
        ((76, BASE64), "+ASt", 6, "=="), ((76, BASE64), "ACDb", 6, "=="), ((33, BASE64), "+ASb", 6, "="),
    ),
    *shaped("gitlab-token", ("GR1348941", (20, URLSAFE))),
    *shaped("slack-token", ("xoxo-", (10, DIGITS), "-", (10, DIGITS), "-", (10, DIGITS), "-", (10, HEX))),
    *shaped("stripe-key", ("rk_prod_", 24)),
    *shaped("anthropic-key", ("sk-ant-usr-", (93, URLSAFE), "AA")),
    *shaped(
        "ai-service-key",
        ("gsk_", 52), ("xai-", 80), ("pplx-", 48), ("csk-", (48, LOWER)), ("llx-", 48), ("rpa_", 46), ("fw_", 24),
        ("cog_", (52, LOWER)), ("apify_api_", 36), ("sk-kimi-", 64), ("tvly-", 32), ("tvly-dev-", 32), ("r8_", 37),
        ("nvapi-", (64, URLSAFE)), ("tgp_v1_", (43, URLSAFE)), ("sk-api-", (119, URLSAFE)), ("vck_", 56),
        ("pcsk_", 6, "_", 63), ("wandb_v1_", 27, "_", 49), ("sk-or-v1-", (64, HEX)), ("jina_", (32, HEX), 28),
        ("lsv2_pt_", (32, HEX), "_", (10, HEX)), ("e2b_", (40, HEX)), ("sk-lf-", str(uuid.UUID(chars(32, HEX)))),
        ("sk_car_", 22), ("sk-", (32, HEX)), ("sk_", (48, HEX)),
    ),
    *shaped("vault-token", ("hvs.", 24), ("hvs.CAES", (91, URLSAFE)), ("hvb.", (140, URLSAFE)), ("hvr.", 24)),
    *shaped(
        "service-token",
        ("cfut_", 48), ("napi_", 64), ("ddp_", 36), ("pnu_", 36), ("AstraCS:", 24, ":", (64, HEX)), ("vcp_", 56),
        ("HRKU-AA", (58, URLSAFE)), ("pscale_pw_", (43, URLSAFE)), ("mdb_sa_sk_", (40, URLSAFE)), ("rnd_", 28),
        ("CCDB1_", 22, "_", 40), ("SWMTKN-1-", (50, LOWER), "-", (25, LOWER)), ("sha256~", (43, URLSAFE)),
        ("sb_secret_", (31, URLSAFE)), ("tskey-auth-", 17, "-", 32), ("dapi", (32, HEX), "-2"), ("pul-", (40, HEX)),
        ("sbp_", (40, HEX)), ("LTAI5t", 18), ("fm2_lJ", (200, BASE64), "=="), ("essu_", (90, BASE64), "="),
        ("dckr_pat_", (27, URLSAFE)), ("CCIPAT_", 22, "_", (40, HEX)), ("bkua_", (40, HEX)), ("CLOJARS_", (60, HEX)),
        ("rubygems_", (48, HEX)), ("sgp_", (16, HEX), "_", (40, HEX)), ("AKCp8", 68), ("cmVmdGtuOj", 54),
        ("oy2a", (42, LOWER)), ("ATATT3", (177, URLSAFE), "=", (8, HEX)), ("BBDC-", (44, BASE64)),
        ("dp.pt.", 43), ("dp.st.dev.", 43), (14, ".atlasv1.", 67), ("glsa_", 32, "_", (8, HEX)),
        ("A3-", (6, UPPER), "-", (11, UPPER), *("-", (5, UPPER)) * 3), ("sntryu_", (64, HEX)), ("phx_", 47),
        ("NRAK-", (27, UPPER)), ("dt0c01.", (24, UPPER), ".", (64, UPPER)), ("ops_eyJ", (300, BASE64)),
        ("glc_eyJ", (120, BASE64), "="), ("sntrys_eyJ", (120, BASE64), "=_", (43, BASE64)), ("eyJrIjoi", (90, BASE64)),
        ("lin_api_", 40), ("ntn_", (11, DIGITS), 35), ("shpat_", (32, HEX)), ("xkeysib-", (64, HEX), "-", 16),
        ("mlsn.", (64, HEX)), ("figd_", (40, URLSAFE)), ("PMAK-", (24, HEX), "-", (34, HEX)), ("polar_oat_", 43),
        ("sq0atp-", (22, URLSAFE)), ("pdl_live_apikey_", (26, LOWER), "_", 22, "_", 3), ("pat", 14, ".", (64, HEX)),
        ("SG.", (22, URLSAFE), ".", (43, URLSAFE)), ("re_", 8, "_", 24), ("SK", (32, HEX)),
        ((10, DIGITS), ":AA", (33, URLSAFE)),
    ),
    *shaped("private-key", ("AGE-SECRET-KEY-1", (58, UPPER))),
    *(("private-key", encoded(f"-----BEGIN {kind}PRIVATE KEY-----\n{chars(200)}")) for kind in ("", "OPENSSH ")),
]  # fmt: skip
ALL_TOKENS = [*TOKENS, *MORE_TOKENS]
PLACES = [
    "@", "one\n@\ntwo", "one\r\n@\r\n", '"@"', "'@'", "`@`", "(@)", "It is @.", "x=@&y=1", "-@", "+@", "é@é", "鍵@",
    r'{"out": "one\n@\n\t@\"@\" \u003e@"}', r"one\\n@\\n", "\x1b[1;31m@\x1b[0m", "\x1b[m\x1b[K@",
    r"\u001b[32m@\u001b[0m",
    "x%3D@%26y", "%22@%22%2C%0A@", "x%253D@", "%1B%5B1%3B31m@", "@ @,@\n@;@", "\ud83c@\x00@", "[REDACTED:jwt] @",
]  # fmt: skip


@pytest.mark.parametrize(("label", "token"), ALL_TOKENS, ids=[label for label, _ in ALL_TOKENS])
def test_a_token_goes_whole_wherever_it_is(label, token):
    for place in PLACES:
        check(place.replace("@", token), place.replace("@", f"[REDACTED:{label}]"))


def test_tokens_side_by_side_all_go():
    for one, first in ALL_TOKENS:
        for other, second in ALL_TOKENS:
            assert redact(f"{first} {second}") == f"[REDACTED:{one}] [REDACTED:{other}]"
    for label, token in TOKENS:
        assert redact(token * 3) == f"[REDACTED:{label}]"


PASSWORD = "tr0ub4dor" + chars(3)
IN_CONTEXT = [
    ("aws-secret-key", "aws_secret_access_key = § ", chars(40, BASE64)),
    ("aws-secret-key", '{"SecretAccessKey": "§", "x": 1}', chars(40, BASE64)),
    ("aws-secret-key", "export AWS_SECRET_ACCESS_KEY=§", chars(40, BASE64)),
    ("azure-key", "AccountName=me;AccountKey=§;EndpointSuffix=x", chars(86, BASE64) + "=="),
    ("slack-webhook", "https://hooks.slack.com/services/T012AB/B034CD/§", chars(24)),
    ("bearer-token", "> Authorization: Bearer §\r\n> Accept: */*", chars(40, BASE64) + "=="),
    ("bearer-token", "curl -H 'authorization: token §' x", chars(40, HEX)),
    ("bearer-token", '{"Authorization": "Bearer §"}', "abc" + "123"),
    ("bearer-token", "sent Bearer § to it", str(uuid.UUID(chars(32, HEX)))),
    ("basic-auth", "Proxy-Authorization: Basic §\n", base64.b64encode(b"me:tulips").decode()),
    ("url-password", "postgres://me:§@db:5432/app", PASSWORD),
    ("url-password", "redis://:§@cache and amqp://a:§@b", "p@ss:w0rd!"),
    ("url-token", "git clone https://§@host/me/repo.git", chars(40, HEX)),
    ("url-token", "https://§:@host and https://§:x@host", chars(52, LOWER)),
    ("discord-webhook", f"https://discord.com/api/webhooks/{10**18}/§", chars(68, URLSAFE)),
    ("env-secret", "A=1\nDB_PASSWORD=§\nAPI_TOKEN=§\nB=2", PASSWORD),
    ("env-secret", "docker run -e PGPASSWORD=§ db", "tulip"),
    ("env-secret", 'export CLIENT_SECRET="§"\n', chars(20)),
    ("env-secret", "SMTP_PASS='§' # mail", chars(20)),
    ("secret-setting", '{"access_token": "§", "expires_in": 60}', chars(40, URLSAFE)),
    ("secret-setting", "x-api-key: §\n", chars(32, HEX)),
    ("secret-setting", "SECRET_KEY = '§'\n", chars(50)),
]
ENCODINGS = [
    str, json.dumps, lambda text: json.dumps(json.dumps(text)), lambda text: json.dumps(text).replace("/", r"\/"),
    lambda text: quote(text, safe=""), lambda text: f"\x1b[32m{text}\x1b[0m",
]  # fmt: skip


@pytest.mark.parametrize(("label", "place", "secret"), IN_CONTEXT, ids=[label for label, *_ in IN_CONTEXT])
def test_only_the_secret_goes_however_its_context_is_encoded(label, place, secret):
    for encode in ENCODINGS:
        expected = encode(place.replace("§", "HOLE")).replace("HOLE", f"[REDACTED:{label}]")
        check(encode(place.replace("§", secret)), expected)


@pytest.mark.parametrize(("label", "place", "secret"), [
    ("env-secret", 'PASSWORD="§" X=1', r"two words, a \" and é"),
    ("env-secret", r'"PASSWORD=\"§\"\nX=1"', "two words"),
    ("env-secret", "PASSWORD='§'", ")a\"b\\c#$"),
    ("env-secret", "PASSWORD=§\n", "a'b\\c&d;e(f#"),
    ("env-secret", 'PASSWORD="§', "cut off her"),
    ("env-secret", '["HOME=/root","DB_PASSWORD=§","A=1"]', PASSWORD),
    ("env-secret", "\x1b[01;31m\x1b[KAPI_KEY\x1b[m\x1b[K=§", PASSWORD),
    ("env-secret", "--env A_TOKEN=${A},B_TOKEN=§", PASSWORD),
    ("secret-setting", "SECRET_KEY = '§'", f"k(&{chars(20)})=&%2{chars(20)}"),
    ("env-secret", "db.password=§\n", PASSWORD),
    ("secret-setting", '\x1b[34m"password"\x1b[0m\x1b[1m: \x1b[0m\x1b[32m"§"\x1b[0m', chars(20) + "!x"),
    ("bearer-token", "Authorization%3A+Bearer+§&x=1", chars(30)),
    ("bearer-token", "Authorization: Bearer §", "12|" + chars(40)),
    ("url-signature", "https://host/blob?sv=2024&sig=§&se=1", quote(chars(43, BASE64) + "=", safe="")),
    ("github-token", "GITHUB_TOKEN=§ https://x:§@host Authorization: Bearer §", "ghp_" + chars(36)),
], ids=range(15))  # fmt: skip
def test_awkward_values_leave_no_tail(label, place, secret):
    check(place.replace("§", secret), place.replace("§", f"[REDACTED:{label}]"))


IN_COMMANDS = [
    *(("basic-auth", place, "tulip") for place in (
        "curl -u me:§ https://host", "curl -sSu me:§", "curl -ume:§ x", "curl.exe --user me@x.org:§ x", "curl -u :§ x",
        "curl -u 'me:§' x", 'curl -u "me:§" x', 'curl -u "$USER":§ x', "curl -U a:§ -u b:§ x",
        "curl --proxy-user a:§ --user b:§ x", "curl -u a:§ x && curl -u b:§ y",
        "curl 'https://host?a=1&b=2' \\\n  -H 'Content-Type: text/plain; charset=utf-8' \\\n  -u me:§\nls",
    )),
    ("basic-auth", "curl -u 'me:§' x", "two words; a|b"),
    ("basic-auth", "curl -u me:§ x", "'two words'"),
    ("basic-auth", "curl -u me:§ x", "p@ss:w/rd!"),
    ("basic-auth", "curl -u §: https://host", chars(32)),
    ("basic-auth", 'curl -u "§:X" https://host', chars(32)),
    *(("connection-password", place, "tulip") for place in (
        "host=db user=me password=§ dbname=shop", 'connect("dbname=shop connect_timeout=3 password=§")',
        "dsn: password=§ host=db", "Server=db,1433;User Id=sa;Password=§;Encrypt=true",
        "Data Source=db; Password=§\nnext",
        "Driver={ODBC Driver 18};Uid=sa;Pwd=§;", "Password=§;Server=db", "jdbc:sqlserver://db;password=§",
        "jdbc:mysql://db/shop?user=me&password=§&ssl=true", "postgres://db/shop?password=§",
    )),
    ("connection-password", "host=db password=§ port=1", "'two words'"),
    ("connection-password", "host=db password=§ port=1", "a;b,c&d/e"),
    *(("connection-password", "Server=db;Pwd=§;A=1", secret) for secret in ("two words", '"a;b c"', "{a;b!}", "TULIP")),
    ("secret-setting", "tool login --token § --verbose", chars(32, HEX)),
    ("secret-setting", 'tool --db-password "§"', chars(24)),
]  # fmt: skip


@pytest.mark.parametrize(("label", "place", "secret"), IN_COMMANDS, ids=range(len(IN_COMMANDS)))
def test_a_password_goes_from_a_command_or_a_connection_string(label, place, secret):
    for encode in (str, json.dumps, lambda text: f"\x1b[32m{text}\x1b[0m"):
        expected = encode(place.replace("§", "HOLE")).replace("HOLE", f"[REDACTED:{label}]")
        check(encode(place.replace("§", secret)), expected)


def test_a_token_before_a_stand_in_password_goes():
    token = chars(40, HEX)
    for text in (f"https://{token}:x-oauth-basic@host", f"curl -u {token}:x-oauth-basic host"):
        assert token not in redact(text)


def key_lines(kind="RSA ", suffix="", headers=()):
    body = [*(chars(64, BASE64) for _ in range(5)), "aB3" + chars(7) + "=="]
    return [f"-----BEGIN {kind}PRIVATE KEY{suffix}-----", *headers, *body, f"-----END {kind}PRIVATE KEY{suffix}-----"]


KEYS = [
    key_lines(""),
    key_lines("OPENSSH "),
    key_lines(headers=["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC," + chars(32, HEX), ""]),
    key_lines("PGP ", " BLOCK", ["Version: GnuPG v2", ""]),
]


@pytest.mark.parametrize("lines", KEYS, ids=range(len(KEYS)))
@pytest.mark.parametrize("newline", ["\n", "\r\n", r"\n", r"\\r\\n", "\n    ", "\n    12\t"], ids=repr)
def test_a_private_key_goes_whole_or_cut_off(lines, newline):
    for part in (lines, lines[:-1], [*lines[:-3], "x7Q"], [*lines[:-3], lines[-3][:30]], lines[-4:]):
        check(f"key: {newline.join(part)}\nAnd then more.", "key: [REDACTED:private-key]\nAnd then more.")


def test_a_private_key_goes_whatever_is_between_its_lines():
    lines = KEYS[0]
    for between in (" ", "", "\n-", "\n+", "\nkeys/id.pem-12-", '\\n" +\n  "', "\x1b[m\n\x1b[32m", "\n[cut]\n"):
        check(f"{between.join(lines)} and {between.join(lines)}", "[REDACTED:private-key] and [REDACTED:private-key]")
    for encode in (quote, quote_plus):
        for part in (lines, lines[:-1]):
            check(encode("\n".join(part)), "[REDACTED:private-key]")


HARMLESS = [
    "ghp_" + "x" * 36, "AKIA" + "IOSFODNN7EXAMPLE", "sk-ant-api03-" + "your-key-goes-right-here", "xoxb-your-bot-token",
    "pk_live_" + chars(24), "npm_config_registry", "hf_hub_download", "task-" + chars(48), "ASIAPACIFICREGIONALOFFICE",
    "API_KEY=", 'API_KEY=""', "API_KEY=\nNEXT=1", "API_KEY=your-api-key", "API_KEY=<your key>", "TOKEN=$TOKEN",
    'TOKEN="${GITHUB_TOKEN}"', "TOKEN=$(cat file)", "TOKEN=${{ secrets.X }}", "TOKEN={{ token }}", "PASSWORD=changeme",
    "PASSWORD=********", "API_KEY=sk-...", "SECRET=%s", "USE_TOKEN=false", "MAX_TOKENS=4096", "PWD=/home/me",
    "OLDPWD=/tmp", "PRIVATE_KEY=/etc/ssl/key.pem", "PASSWORD_FILE=/run/db", "SORT_KEY=name", 'PAD_TOKEN="<pad>"',
    'f"TOKEN={token}"', '"TOKEN=" + token + "\\n"', 'line.startswith("TOKEN=")', "run(API_KEY=key, X=1)",
    'dict(SECRET_KEY=os.environ["KEY"])', "if TOKEN==other:", "password = self.db_password_v2", "TOKEN = get_token()",
    "secret: oauth2ClientSecretRef", "password=password", "SECRET_KEY: str", '"next_token": "' + chars(40) + '"',
    "Authorization: Bearer $TOKEN", "Authorization: Bearer <token>", "Authorization: Bearer YOUR_ACCESS_TOKEN",
    'f"Bearer {token}"', "Bearer authentication_scheme", "Authorization: Basic credentials", "https://user:password@host",
    "https://me:${PASS}@host", "https://{user}:{password}@host", "http://host:8080/a@b", "http://host:80?to=a@b.c",
    "ssh://git@host:22/repo", "git@host:me/repo.git", "eyJ" + chars(30) + ".json",
    f'BEGIN = "{KEYS[0][0]}"\nlongEnoughVariableNameForARun()\nEND = "{KEYS[0][-1]}"',
    f"{KEYS[0][0]}\n...\n{KEYS[0][-1]}", "\n".join(KEYS[0]).replace("PRIVATE", "PUBLIC"),
    *(encoded(f"-----BEGIN {kind}-----\n{chars(200)}") for kind in ("CERTIFICATE", "PUBLIC KEY")),
    "ACCA" + chars(16, "ACGT"), "ACCA" + chars(16, "0123456789ABCDEF"), "sk-ant-usr-" + "key_for_the_unit_tests",
    "napi_create_threadsafe_function", "napi_CreateThreadsafeFunctionWithCallback", "fw_updateFirmwareVersionNow",
    "vcr_cassette_for_testing_the_login_flow_v2", "hvs.read_secret_version_metadata", "gsk_" + "x" * 52,
    "nvapi-" + "put-the-key-from-the-settings-page-in-this-place", "sb_publishable_" + chars(31), "phc_" + chars(43),
    *(prefix + chars(48, HEX) for prefix in ("msg_", "rs_", "fc_", "resp_", "call_", "toolu_", "run-")),
    "ssh://deployment-service-account@host", "https://firstname.lastname2024@host", "tool --token-file /run/token",
    "tool --token $GITHUB_TOKEN_FOR_RELEASES", "curl -u user:password x", 'curl -u "$USER:$PASS" x',
    "curl -u me https://host:8080", "curl --negotiate -u : https://host", "curl --url https://host",
    *(f"curl -s x{then}docker run -u 1000:1000 app" for then in ("\n", r"\n", " | ", " && ", "; ")),
    "date -u +%H:%M:%S", "curl -u me:API_KEY x", "curl -u <me>:<token>", "re_" + chars(24),
    "connect(host=host, user=user, password=stored)", 'f"host={host} password={stored}"', '"user=%s password=%s"',
    '"host=db password=" + stored + " port=1"', "\"user=me password='\" + stored + \"'\"", "user=$1; password=$2",
    "Server=myServer;User Id=myUser;Password=myPassword;", "Uid=me;Pwd={your_password};", "port = 0; pwd = current;",
    "USER=me;PWD=/home/me", "<Login user={user} password={stored} />", "host=localhost user=baz password=foo",
    "username=foo&password=bar", "?user=${user}&password=${password}",
]  # fmt: skip


def test_placeholders_and_code_are_left_alone():
    assert [text for text in HARMLESS if redact(text) != text] == []


def test_hashes_uuids_and_lock_files_are_left_alone():
    lines = []
    for number in range(2000):
        digest = hashlib.sha512(str(number).encode())
        hexed, encoded = digest.hexdigest(), base64.b64encode(digest.digest()).decode()
        lines += [
            f"{hexed[:40]} {uuid.UUID(hexed[:32])} {hexed.upper()} --hash=sha256:{hexed[:64]}",
            f'"js-tokens": {{"version": "4.0.{number}", "integrity": "sha512-{encoded}"}}',
            f'name = "secret"\nchecksum = "{hexed[:64]}"\nhost/x/token v1.{number}.0 h1:{encoded[:43]}=',
            f"pkg/secret.py,sha256={base64.urlsafe_b64encode(digest.digest()[:32]).decode()[:43]},{number}",
        ]
    assert redact(lines) is lines


@pytest.mark.parametrize("alphabet", ["+/", "-_"])
def test_megabytes_of_base64_are_left_alone(alphabet):
    raw = random.Random(alphabet).randbytes(3_000_000)
    wrapped = base64.encodebytes(raw).decode().translate(str.maketrans("+/", alphabet))
    value = ["data:image/png;base64," + wrapped.replace("\n", ""), wrapped, json.dumps(wrapped)]
    assert redact(value) is value
    assert Review(POLICY._in_force("")).value(raw, "value")[1] == []


@pytest.mark.parametrize("prefix", ["ghp_", "npm_", "hf_", "-ghs_", "gsk_", "xai-", "vcp_", "figd_", "AIza"])
def test_a_prefix_that_base64url_has_by_chance_is_left_alone(prefix):
    line = (prefix + chars(76))[:76]
    for text in (*(chars(50) + before + line for before in "a-_"), f"{chars(76)}\n{line}\n{chars(76)}"):
        assert redact(text) == text


@pytest.mark.parametrize("piece", ["AIza" + chars(35), "1//0" + chars(90), "ACCA" + chars(16, UPPER)], ids=range(3))
def test_a_shape_that_base64_has_by_chance_is_left_alone(piece):
    for sign in "+/":
        text = sign.join([chars(50), piece, chars(50)])
        assert redact(text) == text


def test_ordinary_source_code_is_left_alone():
    library = Path(sysconfig.get_path("stdlib"))
    files = [*library.glob("*.py"), *library.glob("http/*.py"), *(ROOT / "sessiondb").rglob("*.py")]
    texts = {file: file.read_text("utf-8") for file in files}
    assert [file for file, text in texts.items() if redact(text) != text] == []


def test_redacting_twice_changes_nothing():
    pieces = [token for _, token in ALL_TOKENS]
    pieces += [place.replace("§", secret) for _, place, secret in IN_CONTEXT + IN_COMMANDS]
    pieces += [*HARMLESS, *KEYS[0], "TOKEN=", "Bearer ", "://me:", "password: ", "[REDACTED:jwt]", PASSWORD]
    choose = random.Random(2)
    for _ in range(3000):
        glue = choose.choices(["", "", " ", "\n", r"\n", '"', "'", ".", "-", "@", "/", ",", "%20"], k=4)
        once = redact("".join(choose.choice(pieces) + between for between in glue))
        assert redact(once) == once


@pytest.mark.parametrize("unit", ["://:abc@", "TOKEN=abc ", "TOKEN=abc [REDACTED:jwt]", KEYS[0][0], "eyJ" * 5 + "."])
def test_a_text_dense_with_matches_pays_for_them(unit, monkeypatch):
    """On a clock that charges each step 20 µs, far more than its bytes earn."""
    ticks = iter(range(10**9))
    monkeypatch.setattr(rules.time, "thread_time", lambda: next(ticks) * 20e-6)
    monkeypatch.setattr(rules, "BUDGET_SECONDS", 0.001)
    assert "abc" not in redact(unit * 3000) + "".join(redact([unit] * 300))


def test_what_secrets_leave_of_their_allowance_goes_to_no_other_rule():
    budget, text = rules.Budget(), "TOKEN=abc " * 5000
    POLICY._in_force("").rules.find(text, budget)
    assert budget.seconds <= rules.BUDGET_SECONDS + len(text) * rules.BUDGET_SECONDS_PER_BYTE


@pytest.mark.parametrize("pattern", ["^b", "b$", r"\Ab", r"b\z", r"\bb\b", "[^ac]"])
def test_searching_a_values_strings_together_hides_no_match(pattern):
    assert redact(["a", "b", "c"], Policy(redact={"x": pattern})) == ["a", "[REDACTED:x]", "c"]


def test_a_match_across_two_strings_is_none():
    assert redact(["a", "b"], Policy(redact={"x": r"a\sb"})) == ["a", "b"]


def test_no_token_reaches_the_disk(connect, path):
    session = connect(policy=POLICY).create()
    for _, token in ALL_TOKENS:
        session.append({"content": [{"text": f"found\n{token}"}]})
        for value in ({token: 1}, b"\xff" + token.encode()):
            with pytest.raises(RefusedError):
                session.append(value)
    stored = bytes_on_disk(path, path.with_name("state.db-wal"))
    assert [label for label, token in ALL_TOKENS if token[-16:].encode() in stored] == []


def test_the_page_lists_every_label():
    listed = re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/reference/secrets.md").read_text(encoding="utf-8"), re.M)
    assert sorted(listed) == sorted({rule.label for rule in SECRET_RULES})


@pytest.mark.parametrize(("key", "value", "expected"), [
    ("apiKey", "§", "[REDACTED:secret-setting]"),
    ("é" * 50 + "_PASSWORD", "§", "[REDACTED:secret-setting]"),
    ("Authorization", "Basic §", "Basic [REDACTED:basic-auth]"),
    ("password", "changeme", "changeme"),
    ("next_page_token", "§", "§"),
])  # fmt: skip
def test_a_dicts_key_counts_as_it_does_in_json(key, value, expected):
    given, after = ({"k": [{key: text.replace("§", "q7Zx2Lm9Rv4Tb8Nc3Hd6")}]} for text in (value, expected))
    assert redact(given) == redact(after) == after
    assert json.loads(redact(json.dumps(given))) == after
    assert redact(given, Policy(secrets=True, keep={key})) == given

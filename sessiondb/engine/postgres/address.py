"""A postgresql:// URL, taken apart so that its password goes to the server and nowhere else."""

import re
from urllib.parse import quote

from psycopg import Error
from psycopg.conninfo import conninfo_to_dict

from sessiondb.errors import InvalidInputError

_DEFAULT_SCHEMA = "sessiondb"
_SECRETS = ("password", "sslpassword")


class Address:
    def __init__(self, url: str) -> None:
        url, schema = _without_schema("postgresql://" + url.partition("://")[2])
        self.schema = schema
        self.parameters = _parse(url)
        shown = {key: value for key, value in self.parameters.items() if key not in _SECRETS}
        if schema != _DEFAULT_SCHEMA:
            shown["schema"] = schema
        self.location = _as_url(shown)
        self.identity = _as_url(
            {key: shown[key] for key in ("host", "port", "dbname", "service", "schema") if key in shown}
        )

    def without_secrets(self, message: str) -> str:
        for secret in filter(None, map(self.parameters.get, _SECRETS)):
            message = message.replace(secret, "***")
        return message


def _without_schema(url: str) -> tuple[str, str]:
    """`schema` is our parameter, which libpq would refuse."""
    found = re.search(r"(?<=[?&])schema=([^&@]*)(&|$)", url)
    if found is None:
        return url, _DEFAULT_SCHEMA
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", found[1]):
        raise InvalidInputError("a URL's schema must be up to 63 lower-case letters, digits and underscores")
    rest = url[: found.start()] + url[found.end() :] if found[2] else url[: found.start() - 1]
    return rest, found[1]


def _parse(url: str) -> dict[str, str]:
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (Error, UnicodeError):  # not passed on, as it quotes the URL
        parameters = {"port": "?"}
    # A password with a bare @ or / in it spills into these parts, which messages show.
    spilled = "@" in parameters.get("host", "") + parameters.get("dbname", "")
    if spilled or not re.fullmatch(r"[0-9,]*", parameters.get("port", "")):
        raise InvalidInputError(
            "the PostgreSQL URL is not valid; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE with only libpq's "
            "parameters, and percent-encode any @, / or % in the password"
        )
    return parameters


def _as_url(parameters: dict[str, str]) -> str:
    rest = {key: quote(value, safe=",") for key, value in parameters.items()}
    user = f"{rest.pop('user')}@" if "user" in rest else ""
    server = ""
    if re.fullmatch(r"[\w.-]+", rest.get("host", "")) and "," not in rest.get("port", ""):
        server = rest.pop("host") + (f":{rest.pop('port')}" if "port" in rest else "")
    database = rest.pop("dbname", "")
    query = "&".join(f"{key}={value}" for key, value in sorted(rest.items()))
    return f"postgresql://{user}{server}/{database}{'?' if query else ''}{query}"

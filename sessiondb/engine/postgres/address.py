"""A postgresql:// URL, taken apart so that its password goes to the server and nowhere else."""

import os
import re
from urllib.parse import quote

from psycopg import Error
from psycopg.conninfo import conninfo_to_dict

from sessiondb.errors import InvalidInputError

_DEFAULT_SCHEMA = "sessiondb"
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_VARIABLES = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "dbname": "PGDATABASE",
    "user": "PGUSER",
    "service": "PGSERVICE",
}
_INVALID = (
    "the PostgreSQL URL is not valid; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE with only libpq's "
    "parameters, and percent-encode any @, /, ?, & or % in the password"
)


class Address:
    def __init__(self, url: str) -> None:
        rest = url.partition("://")[2]
        if _password_may_spill(rest):
            raise InvalidInputError(_INVALID)
        url, schema = _without_schema("postgresql://" + rest)
        self.schema = schema
        self.parameters = _parse(url)
        shown = {key: value for key, value in self.parameters.items() if key not in _SECRETS}
        if schema != _DEFAULT_SCHEMA:
            shown["schema"] = schema
        self.location = _as_url(shown)
        self.identity = _identity(self.parameters, schema)


def _password_may_spill(rest: str) -> bool:
    """Into the user, host or database, which messages show. For libpq the first @ before any / ends the password."""
    user, after = rest.split("@", 1) if re.match("[^/@]*@", rest) else ("", rest)
    return bool(re.search(r"\?.*=", user)) or "@" in after.partition("?")[0]


def _identity(parameters: dict[str, str], schema: str) -> str:
    """Which store this is, whoever connects to it. What the URL leaves out, libpq takes from the environment."""
    given = {key: parameters.get(key) or os.environ.get(variable, "") for key, variable in _VARIABLES.items()}
    database = given["dbname"] or ("" if given["service"] else given["user"])
    return repr((given["host"] or given["hostaddr"], given["port"] or "5432", database, given["service"], schema))


def _without_schema(url: str) -> tuple[str, str]:
    """`schema` is our parameter, which libpq would refuse."""
    found = re.search(r"(?<=[?&])schema=([^&@]*)(&|$)", url)
    if found is None:
        return url, _DEFAULT_SCHEMA
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", found[1]):
        raise InvalidInputError(
            "a URL's schema must be 1 to 63 lower-case letters, digits and underscores, "
            "and begin with neither a digit nor pg_"
        )
    rest = url[: found.start()] + url[found.end() :] if found[2] else url[: found.start() - 1]
    return rest, found[1]


def _parse(url: str) -> dict[str, str]:
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (Error, UnicodeError):  # not passed on, as it quotes the URL
        parameters = {"port": "?"}
    if not re.fullmatch(r"[0-9,]*", parameters.get("port", "")):  # as when the host is left out after a password
        raise InvalidInputError(_INVALID)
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

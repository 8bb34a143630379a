"""A postgresql:// URL, taken apart so that its password goes to the server and nowhere else."""

import os
import re
from urllib.parse import quote, unquote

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
# These tune SQLAlchemy or asyncpg, and say nothing of where or how to connect.
_DRIVER_TUNING = (
    "async_fallback",
    "max_cacheable_statement_size",
    "max_cached_statement_lifetime",
    "prepared_statement_cache_size",
    "statement_cache_size",
)


class Address:
    """A URL as libpq's parameters, our schema, a `location` that is safe to show, and the store's identity."""

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        if _password_may_spill(rest):
            raise InvalidInputError(_INVALID)
        if scheme.partition("+")[2] not in ("", "psycopg"):
            rest = _from_sqlalchemy(rest)
        url, schema = _without_schema(given := "postgresql://" + rest)
        self.schema, self.names_a_schema = schema, url != given
        self.parameters = _parse(url)
        shown = {key: value for key, value in self.parameters.items() if key not in _SECRETS}
        if schema != _DEFAULT_SCHEMA:
            shown["schema"] = schema
        self.location = _as_url(shown)
        self.identity = _identity(self.parameters, schema)


def _password_may_spill(rest: str) -> bool:
    """Into the user, host or database, which messages show."""
    user, place, _ = _split(rest)
    return bool(re.search(r"\?.*=", user)) or "@" in place


def _split(rest: str) -> tuple[str, str, list[str]]:
    """What follows the scheme: the user and password with their @, the hosts and database, and each `key=value`."""
    found = re.match("[^/@]*@", rest)  # for libpq the first @ before any / ends the password
    user = found[0] if found else ""
    place, _, query = rest.removeprefix(user).partition("?")
    return user, place, query.split("&") if query else []


def _from_sqlalchemy(rest: str) -> str:
    """Respell for libpq what SQLAlchemy and asyncpg spell otherwise."""
    user, place, given = _split(rest.replace(" ", "%20"))
    pairs, hosts = [], []
    for pair in given:
        key, _, value = pair.partition("=")
        if key == "host":
            hosts.append(value)
        if key == "ssl" and value != "true":  # libpq knows that one
            pairs.append(f"sslmode={value.replace('_', '-')}")
        elif key not in _DRIVER_TUNING:
            pairs.append(pair.replace("+", "%20"))
    # host=a:5432&host=b:5433 is a list. For libpq the last of a key counts, so the list is added at the end.
    found = [re.fullmatch(r"([\w.-]+)(?::|%3A)([0-9]+)", host, re.IGNORECASE) for host in hosts]
    if len(hosts) > 1 or any(found):
        pairs.append("host=" + ",".join(both[1] if both else host for host, both in zip(hosts, found, strict=True)))
    if any(found):
        pairs.append("port=" + ",".join(both[2] if both else "" for both in found))
    return user + place + ("?" if pairs else "") + "&".join(pairs)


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
    parameters = _as_libpq_reads(url)
    if parameters is None:
        raise InvalidInputError(_fault_in_parameters(url) or _INVALID)
    if not re.fullmatch(r"[0-9,]*", parameters.get("port", "")):  # as when the host is left out after a password
        raise InvalidInputError(_INVALID)
    return parameters


def _as_libpq_reads(url: str) -> dict[str, str] | None:
    try:
        return {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (Error, UnicodeError):  # not passed on, as it quotes the URL
        return None


def _fault_in_parameters(url: str) -> str | None:
    """Names the first that libpq refuses, unless that could be a piece of a password which was not encoded."""
    *_, pairs = _split(url.partition("://")[2])
    last_secret = None
    for index, pair in enumerate(pairs):
        key = unquote(pair.partition("=")[0])
        if pair and _as_libpq_reads(f"postgresql:///?{pair}") is None:
            if _as_libpq_reads(f"postgresql:///?{pair.partition('=')[0]}=") is not None:
                return f"the PostgreSQL URL's parameter {key!r} has no valid value; percent-encode any =, & or % in it"
            if last_secret:
                return (
                    f"the PostgreSQL URL has an unknown parameter after {last_secret!r}; "
                    f"percent-encode any & in the {last_secret}, or put that last to have the parameter named"
                )
            if any("@" in later for later in pairs[index:]):  # all before an @ may be meant as the password
                return None
            return f"the PostgreSQL URL has the unknown parameter {key!r:.60}; use only libpq's, and `schema`"
        if key in _SECRETS:
            last_secret = key
    return None


def _as_url(parameters: dict[str, str]) -> str:
    rest = {key: quote(value, safe=",") for key, value in parameters.items()}
    user = f"{rest.pop('user')}@" if "user" in rest else ""
    server = ""
    if re.fullmatch(r"[\w.-]+", rest.get("host", "")) and "," not in rest.get("port", ""):
        server = rest.pop("host") + (f":{rest.pop('port')}" if "port" in rest else "")
    database = rest.pop("dbname", "")
    query = "&".join(f"{key}={value}" for key, value in sorted(rest.items()))
    return f"postgresql://{user}{server}/{database}{'?' if query else ''}{query}"

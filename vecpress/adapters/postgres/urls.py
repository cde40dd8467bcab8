"""libpq's URLs as locations, whose text never holds a password."""

import re
from urllib.parse import unquote

from vecpress.adapters.backend import Location
from vecpress.errors import InputError

SECRET_KEYS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_PARTS = re.compile(
    r"//(?:(?P<user>[^:/@]*)(?::(?P<password>[^/]*))?@)?(?P<hosts>[^/?#@]*)(?P<database>/[^?#@]*)?"
    r"(?:\?(?P<query>[^#]*))?(?:#(?P<name>[^@]+))?"
)
_HOSTS = re.compile(r"((\[[^\]]*\]|[^:,]*)(:\d*)?(,|$))+")


def parse_url(scheme: str, rest: str) -> Location:
    """The location `scheme:rest`. Its `secret` is the URL's passwords, as the parameters of a query.

    Raises:
        InputError: The URL is malformed. The message does not repeat it.
    """
    parts = _PARTS.fullmatch(rest) if rest.isprintable() else None
    settings = parts["query"].split("&") if parts and parts["query"] else []
    if not parts or not _HOSTS.fullmatch(parts["hosts"]) or not all(re.match(r"\w+=", each) for each in settings):
        raise InputError(
            f"a PostgreSQL location looks like {scheme}://user@host:5432/database#table; "
            "in a password, write / as %2F and # as %23"
        )
    secrets = [f"password={parts['password'].replace('&', '%26')}"] if parts["password"] else []
    secrets += [each for each in settings if each.partition("=")[0] in SECRET_KEYS]
    query = "&".join(each for each in settings if each not in secrets)
    user = f"{parts['user']}@" if parts["user"] else ""
    url = f"{scheme}://{user}{parts['hosts']}{parts['database'] or ''}" + (f"?{query}" if query else "")
    return Location(scheme, url=url, name=parts["name"], secret="&".join(secrets) or None)


def secrets_of(location: Location) -> dict[str, str]:
    """The passwords that were cut out of a URL, by libpq's names for them."""
    pairs = (each.partition("=") for each in location.secret.split("&")) if location.secret else ()
    return {key: unquote(value) for key, _, value in pairs}

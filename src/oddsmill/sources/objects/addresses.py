"""Split the address of an object into what may be shown, and what only its client may see."""

import re
from dataclasses import field, replace
from urllib.parse import unquote

from oddsmill.errors import UsageError
from oddsmill.system.classes import dataclass

SERVICES = {
    **dict.fromkeys(["s3", "s3a"], "s3"),
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["abfs", "abfss", "az"], "azure"),
}
SCHEME = re.compile(rf"({'|'.join(SERVICES)}):(/+)", re.IGNORECASE)
# A secret is often pasted with its slashes. No bucket has a colon, so one marks keys.
USER = re.compile(r"(?P<user>[^/:@?]*)(:(?P<secret>[^@]*))?@")
# Any other question mark is a glob's.
QUERY = re.compile(r"\?(?=\w+=)")
BUCKET = re.compile(r"\$?[\w.-]+")
UNCLEAR = (
    "The {} address is not of the form {}://[KEY:SECRET@]BUCKET/PATH[?OPTION=VALUE]. It is not "
    "quoted, as it may hold a secret. Put keys in the environment, or write an @ in them as %40."
)


@dataclass(frozen=True)
class Account:
    """All that a client needs. It is never shown."""

    service: str
    host: str  # the bucket, or Azure's account
    user: str = field(repr=False)
    secret: str = field(repr=False)
    query: str = field(repr=False)

    @property
    def options(self) -> dict[str, str]:
        pairs = (pair.partition("=") for pair in self.query.split("&") if pair)
        return {name: unquote(value) for name, _, value in pairs}


@dataclass(frozen=True)
class Address:
    account: Account
    root: str  # such as s3://bucket
    bucket: str
    key: str  # as it is stored: nothing in it is decoded

    def __str__(self) -> str:
        return f"{self.root}/{self.key}".rstrip("/")

    @property
    def path(self) -> str:
        """As `pyarrow.fs` takes it."""
        return f"{self.bucket}/{self.key}".rstrip("/")

    def at(self, key: str) -> "Address":
        return replace(self, key=key)

    def __truediv__(self, name: str) -> "Address":
        return self.at(f"{self.key.rstrip('/')}/{name}".lstrip("/"))


def is_address(place: object) -> bool:
    return bool(SCHEME.match(str(place)))


def shown(place: object) -> str:
    """Return a place without its keys or options."""
    return str(parse_address(str(place)) if is_address(place) else place)


def parse_address(text: str) -> Address:
    start = SCHEME.match(text)
    assert start
    scheme, rest = start[1].lower(), text[start.end() :]
    if start[2] != "//":
        raise UsageError(f"An address begins with {scheme}://. Give it as text, not as a Path.")
    service, user, secret = SERVICES[scheme], "", ""
    if keys := USER.match(rest):
        user, secret, rest = keys["user"], keys["secret"] or "", rest[keys.end() :]
    place, query = [*QUERY.split(rest, maxsplit=1), ""][:2]
    host, _, key = place.partition("/")
    bucket, root = host, f"{scheme}://{host}"
    if service == "azure" and user and not secret:
        bucket, root, user = user, f"{scheme}://{user}@{host}", ""
    elif service == "azure":
        host = ""
    has_name = BUCKET.fullmatch(bucket) and BUCKET.fullmatch(host or bucket)
    has_half = bool(user) != bool(secret) and (user, secret) != ("anonymous", "")
    if not has_name or has_half or (secret and "@" in rest):
        raise UsageError(UNCLEAR.format(scheme, scheme))
    if secret and service != "s3":
        raise UsageError(f"A {scheme} address takes no keys. Put them in the environment.")
    return Address(Account(service, host, unquote(user), unquote(secret), query), root, bucket, key)

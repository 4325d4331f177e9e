"""URLs as they may be shown."""

import re

_HOST = re.compile(r"([\w.~%-]*|\[[\w:.%]+\])(:\d*)?")
_PARAMETER = re.compile(r"/[^/]*[=;].*", re.DOTALL)


def without_secrets(url: str) -> str:
    """Less its user, password, query and fragment, and from the first part of its path that has
    parameters. People type `@`, `/`, `?` and `#` in passwords, and `@` in queries, unescaped."""
    scheme, slashes, rest = url.partition("://") if "://" in url else ("", "", url)
    front = re.split(r"[?#]", rest)[0]
    authority, slash, path = front.partition("/")
    if not _HOST.fullmatch(authority.rpartition("@")[2]) or not re.match(r"[^@]*[=;]", path):
        authority, slash, path = front.rpartition("@")[2].partition("/")
    host = authority.rpartition("@")[2]
    may_be_password = "@" in rest[len(front) :] and ":" in front and not slash
    if may_be_password or not _HOST.fullmatch(host):
        return f"{scheme}{slashes}..."
    return f"{scheme}{slashes}{host}{_PARAMETER.sub('/...', slash + path)}"

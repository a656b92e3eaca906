"""File names for copies of images, which stay as close to the originals' as is safe."""

import posixpath
import re
from collections.abc import Iterable

from blemish.core.files import spelled

_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"|?*\\]|\A[. ]|[. ]\Z')
"""What some system refuses in a name, and the dot that would hide a file or lead out of the folder."""
_MOST_BYTES = 180


class FileNames:
    """Hands out relative paths that differ in more than their suffix, since a label file goes by its image's stem."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {posixpath.splitext(name)[0].casefold() for name in taken}

    def take(self, wanted: str, mark: str) -> str:
        """Return a safe form of the path `wanted`. If that is taken, `mark` is added to its stem."""
        path, _, suffix = spelled(wanted).rpartition(".")
        stem = "/".join(
            _UNSAFE.sub("_", level.encode()[:_MOST_BYTES].decode(errors="ignore")) or "_" for level in path.split("/")
        )
        while stem.casefold() in self._taken:
            stem += f"-{mark}"
        self._taken.add(stem.casefold())
        return f"{stem}.{suffix}"

"""The server's settings, in a module that the command line can import without loading the server."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """The options of `blemish serve`."""

    log: Path = Path("blemish-log")
    """The folder for the inspection log and its pictures."""
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = None
    """The secret that clients must send. It is required unless `host` is a loopback address."""
    watch: Path | None = None
    """A folder whose new images are inspected."""
    notify: str | None = None
    """A URL to POST each verdict to."""
    keep_mb: float = 5000
    """The disk limit for stored pictures, in MiB."""
    upload_mb: float = 32
    """The largest upload, in MiB."""
    queue: int = 64
    """How many uploads may be in progress before further ones get 503."""

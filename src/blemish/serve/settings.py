"""The server's settings, apart from it so that the command line reads their defaults without loading it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    log: Path = Path("blemish-log")
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = None
    watch: Path | None = None
    notify: str | None = None
    keep_mb: float = 5000
    upload_mb: float = 32
    queue: int = 64

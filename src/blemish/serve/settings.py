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
    config: Path | None = None
    """A `line.toml` with cameras and products. Each option below takes the place of its setting there."""
    camera: str | None = None
    """A USB camera's number, an RTSP address, a GenTL producer's `.cti` file, or a video file."""
    camera_delay: float | None = None
    """The most milliseconds that the camera takes to deliver a frame."""
    loop: bool = False
    """Whether a video file starts again at its end."""
    triggered: bool | None = None
    """Whether to inspect only on a trigger. By default, if there is `modbus`."""
    modbus: str | None = None
    """The port, or `ADDRESS:PORT`, for Modbus TCP."""
    mqtt: str | None = None
    """The URL of an MQTT broker."""
    shadow: Path | None = None
    """A model that inspects the same images, for the log alone."""
    tile: int | None = None
    """As for `blemish.load`, for the models that the server loads itself. So is `bit_depth`."""
    bit_depth: int | None = None

"""Rendering a template as one file, with its style, script and pictures inside it."""

import base64
import hashlib
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from PIL import Image

from blemish.core.arrays import Pixels, Size
from blemish.core.files import check_replaceable, write_file
from blemish.core.results import Detection
from blemish.data.dataset import Shape
from blemish.report.marks import Mark, marks_of
from blemish.report.names import format_figure, format_points

_SCRIPTS = ("filter.js", "viewer.js", "download.js")

_templates = Environment(
    loader=PackageLoader("blemish.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "figure": format_figure,
    "points": format_points,
    "with_code": lambda text: Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text)))),
}


@dataclass(frozen=True)
class Thumbnail:
    """A picture for a page. Marks and heat are laid over it there, so that the reader can take them off."""

    uri: str
    """The picture as a data URI. It is empty if the page has no room for it, or its file cannot be read."""
    size: Size
    """The width and height that the marks' coordinates refer to."""
    caption: str = ""
    name: str = ""
    truth: Sequence[Shape] = ()
    found: Sequence[Detection] = ()
    heat: str = ""
    """A transparent heat map as a data URI, if there is one."""
    close_up: str = ""
    """A small defect at full resolution as a data URI, if the picture is too coarse to show it."""

    @property
    def marks(self) -> list[Mark]:
        return marks_of(self.truth, self.found, self.size)


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def jpeg_bytes(pixels: Pixels, quality: int = 92) -> bytes:
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, "JPEG", quality=quality)
    return out.getvalue()


def jpeg_uri(pixels: Pixels) -> str:
    return data_uri("image/jpeg", jpeg_bytes(pixels, 80))


def write_page(path: Path, template: str, **values: object) -> None:
    """Render a template with the values, and write it to `path`."""
    folder = resources.files("blemish.report") / "templates"
    scripts = [(folder / name).read_text("utf-8") for name in _SCRIPTS]
    # The page allows these scripts by their hashes, and no other, whatever a file's name holds.
    hashes = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    page = _templates.get_template(template)
    write_file(path, page.render(generator=_generator(template), scripts=scripts, script_hashes=hashes, **values))


def check_page(path: Path, template: str) -> None:
    """Raise a `BlemishError` if `path` exists and is not an earlier page from the same template."""
    check_replaceable(path, "an earlier page of this kind", _generator(template).encode(), within=128)


def _generator(template: str) -> str:
    return f"Blemish {template}"

"""When a picture was taken, by its EXIF data or its file name. A file's own dates say only when it was copied."""

import io
import re
from datetime import UTC, datetime

from PIL import ExifTags, Image

from blemish.core import jpeg

_FORMATS_WITH_EXIF = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF")
_DATE_AND_TIME = re.compile(
    r"""(?<!\d)((?:19|20)\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)
    (?:[-_ T]|\ at\ )?(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)
    (?:[-_.,]?(\d{6}|\d{3})|[.,](\d+))?(?!\d)""",
    re.VERBOSE,
)
_UNIX_TIME = re.compile(r"(?<![^\W_])(1[3-9]\d{8}|2[01]\d{8})(?:(\d{9}|\d{6}|\d{3})|\.(\d+))?(?![^\W_])")


def capture_time(content: bytes, name: str) -> float | None:
    """Return the capture time in seconds since 1970, or None if unknown. `content` must be a readable image."""
    times = [time for time in (_exif_time(content), _time_in(name)) if time is not None]
    # Many cameras write whole seconds to EXIF, and milliseconds to the name.
    return next((time for time in times if time % 1), times[0] if times else None)


def _exif_time(content: bytes) -> float | None:
    if jpeg.stored_size(content) and not jpeg.has_metadata(content):
        return None
    try:
        # The base method reads the header alone, where PNG's own would decode the image.
        tags = Image.Image.getexif(Image.open(io.BytesIO(content), formats=_FORMATS_WITH_EXIF)).get_ifd(
            ExifTags.IFD.Exif
        )
    except (OSError, ValueError, SyntaxError):
        return None
    fraction = str(tags.get(ExifTags.Base.SubsecTimeOriginal, "")).strip("\0 ")
    return _time_in(str(tags.get(ExifTags.Base.DateTimeOriginal, "")).strip("\0 ") + f".{fraction}")


def _time_in(text: str) -> float | None:
    """Find a Unix time or a year-first date and time in a text. In other dates, day and month are ambiguous."""
    if match := _DATE_AND_TIME.search(text):
        year, month, day, hour, minute, second = map(int, match.groups()[:6])
        try:
            seconds = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
        except ValueError:
            return None
    elif match := _UNIX_TIME.search(text):
        seconds = int(match[1])
    else:
        return None
    return seconds + float(f"0.{match.groups()[-2] or match.groups()[-1] or 0}")

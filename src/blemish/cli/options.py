"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[Path, Argument(metavar="DATA", help="A folder of labelled images.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A run folder or an .onnx file.")]
Images = Annotated[list[str], Argument(metavar="PATH...", help="Image files, or folders of them.")]
Classes = Annotated[
    str | None, Option(metavar="LIST", help="Keep these classes; rename with =, as in D00=crack,Repair.")
]
BitDepth = Annotated[int | None, Option(metavar="BITS", help="Bits used by 16-bit images: 10, 12, 14 or 16.")]
GroupPattern = Annotated[
    str | None, Option(metavar="REGEX", help="Files whose names give the same match are shots of one part.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]

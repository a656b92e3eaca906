"""`blemish explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from blemish.cli.options import Images
from blemish.cli.output import say


def explain(
    model: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    paths: Images,
    out: Annotated[Path, Option(metavar="DIR", help="A folder for the pictures.")],
) -> None:
    """Draw Grad-CAM heat maps, for each scale and fused."""
    from blemish.training.gradcam import explain_files

    errors = 0
    for result, pictures in explain_files(model, paths, out):
        errors += result.error is not None
        say(f"{result.image}: {result.error or ', '.join(map(str, pictures))}")
    raise Exit(1 if errors else 0)

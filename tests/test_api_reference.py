"""docs/api.md is made from the docstrings, and must keep up with them."""

import runpy
from pathlib import Path

import pytest

import blemish

DOCS = Path(__file__).parents[1] / "docs"
PAGE = (DOCS / "api.md").read_text("utf-8")


@pytest.mark.slow
def test_the_page_is_what_the_docstrings_give():
    reference = runpy.run_path(str(DOCS / "make_api.py"))["reference"]
    assert reference() == PAGE, "docs/api.md is stale. Run `make docs`."


def test_the_page_describes_every_exported_name():
    assert [name for name in blemish.__all__ if f"### `{name}`\n" not in PAGE] == []

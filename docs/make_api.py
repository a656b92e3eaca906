"""Write docs/api.md from the docstrings of the documented API. `make docs` runs this script."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

DOCS = Path(__file__).parent
PAGE = DOCS / "api.md"

# Each type's path, with its documented methods. Its attributes are shown if they have a docstring and are not internal.
TYPES: dict[str, tuple[str, ...]] = {
    "Model": ("predict", "predict_many", "predict_part"),
    "Result": ("plot", "to_dict"),
    "Detection": (),
    "inference.model.Part": (),
    "Run": (),
    "Evaluation": ("to_dict",),
    "comparison.result.Comparison": ("to_dict",),
    "core.card.Rules": (),
    "core.card.Limits": (),
    "data.audit.Audit": ("to_dict",),
    "data.dataset.Dataset": ("summary",),
    "road.settings.Settings": (),
    "road.assessment.Survey": (),
    "road.changes.Changes": (),
    "road.changes.SectionChange": (),
    "inference.explanation.Explainer": ("explain",),
    "inference.explanation.Explanation": (),
    "studies.tables.Table": ("cells", "statements"),
    "BlemishError": (),
}

INTERNAL = {"checkpoint_file", "grain", "image_names", "is_started", "known_images"}

INTRODUCTION = """# Python reference

<!-- `make docs` writes this page from the docstrings. Edit those, not the page. -->

[Using a model](using.md#python) has a short guide. Call the functions as `blemish.load(...)` and so on. The types are
what they take or return; you never need to construct one. A `path` is a string or a `pathlib.Path`, and `Floats` is a
NumPy array. `model.card` holds the [model file's metadata](model-file.md#metadata).
"""


def one_line(text: object) -> str:
    """Return text that fits in a cell of a Markdown table."""
    return " ".join(str(text).split()).replace("|", "\\|")


def type_cell(annotation: object) -> str:
    """Return an annotation as code, with plain names in place of private aliases and constraints."""
    text = re.sub(r"Annotated\[(\w+), .*?\)\]", r"\1", one_line(annotation))
    return f"`{text.replace('_Path', 'path').replace('_Pixel', 'int')}`" if annotation else ""


def table(heading: str, rows: list[tuple[str, object, str]]) -> str:
    """Return a table of (name, type, description) rows."""
    lines = [f"| `{name}` | {type_cell(kind)} | {one_line(text)} |" for name, kind, text in rows]
    return "\n".join([f"| {heading} | Type | Meaning |", "|---|---|---|", *lines])


def signature(name: str, function: griffe.Function) -> str:
    """Return how a function is called, without the types, which the table of its parameters gives."""
    parts: list[str] = []
    for parameter in function.parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in parts:
            parts.append("*")
        if parameter.kind is griffe.ParameterKind.var_keyword:
            parts.append(f"**{parameter.name}")
        elif parameter.name != "self":
            parts.append(parameter.name if parameter.default is None else f"{parameter.name}={parameter.default}")
    return f"```python\n{name}({', '.join(parts)})\n```"


def paragraphs(item: griffe.Object) -> Iterator[str]:
    """Yield a docstring's sections as Markdown."""
    if item.docstring is None:
        raise ValueError(f"{item.path} is in the reference, so it needs a docstring.")
    for section in item.docstring.parse("google"):
        match section:
            case griffe.DocstringSectionText():
                yield section.value
            case griffe.DocstringSectionParameters():
                yield table("Parameter", [(p.name, p.annotation, p.description) for p in section.value])
            case griffe.DocstringSectionAttributes():
                pass  # they join the type's other attributes
            case griffe.DocstringSectionReturns() | griffe.DocstringSectionYields():
                text = " ".join(one_line(value.description) for value in section.value)
                yield f"**Returns** `{item.returns}`: {text}"
            case griffe.DocstringSectionRaises():
                yield from (
                    f"**Raises** `{error.annotation}`: {one_line(error.description)}" for error in section.value
                )
            case _:
                raise ValueError(f"The docstring of {item.path} has a section that cannot be shown: {section.kind}.")


def type_paragraphs(kind: griffe.Class, methods: tuple[str, ...]) -> Iterator[str]:
    yield f"### `{kind.name}`"
    yield from paragraphs(kind)
    sections = kind.docstring.parse("google")
    listed = [each for part in sections if isinstance(part, griffe.DocstringSectionAttributes) for each in part.value]
    attributes = [(each.name, each.annotation, each.description) for each in listed]
    attributes += [
        (name, member.annotation, member.docstring.value)
        for name, member in kind.all_members.items()
        if member.is_attribute and member.docstring and not name.startswith("_") and name not in INTERNAL
    ]
    if attributes:
        yield table("Attribute", attributes)
    for name in methods:
        yield f"#### `{kind.name}.{name}`"
        yield signature(f"{kind.name.lower()}.{name}", kind[name])
        yield from paragraphs(kind[name])


def reference() -> str:
    """Return the whole page. The source is parsed, not imported, so this needs no PyTorch."""
    package = griffe.load("blemish", search_paths=[DOCS.parent / "src"], allow_inspection=False)
    functions = [member for name, member in package["api"].functions.items() if name in package.exports]
    types = [(package[path], methods) for path, methods in TYPES.items()]
    blocks = [INTRODUCTION]
    for title, items in (("Functions", functions), ("Types", [kind for kind, _ in types])):
        blocks.append(f"{title}: " + ", ".join(f"[`{item.name}`](#{item.name.lower()})" for item in items))
    blocks.append("## Functions")
    for function in functions:
        blocks += [f"### `{function.name}`", signature(f"blemish.{function.name}", function), *paragraphs(function)]
    blocks.append("## Types")
    for kind, methods in types:
        blocks += type_paragraphs(kind, methods)
    return "\n\n".join(block.strip() for block in blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8", newline="\n")

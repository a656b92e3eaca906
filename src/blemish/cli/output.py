"""Results on standard output, for people or as JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from blemish.core.logs import printable
from blemish.report.names import BOUNDED_RATES, FIGURE_NAMES, format_figure


def say(line: str = "") -> None:
    """Print a line of results to standard output, with control characters spelled out."""
    print(printable(line), flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2))


def print_table(rows: Sequence[Sequence[object]], text_columns: int = 1) -> None:
    """Print rows as aligned columns. Columns after the first `text_columns` are aligned right."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(justify="left" if i < text_columns else "right") for i in range(len(rows[0]) if rows else 0))
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    # So wide that no cell is cut or wrapped, and with no markup, so that names stay as they are.
    Console(width=10_000, markup=False, emoji=False, highlight=False).print(table)


def print_answer(answer: Mapping[str, Any], with_reasons: bool = True) -> None:
    """Print an `Answer`, given as a dictionary."""
    say(f"{answer['headline']}.")
    for reason in answer["reasons"] if with_reasons else ():
        say(f"  {reason}")
    say(f"Next: {answer['next_step']}")


def print_figures(metrics: Mapping[str, Any], by_class: bool = True) -> None:
    """Print an evaluation's figures, as `Evaluation.to_dict` gives them. `by_class` adds a table of classes."""
    if answer := metrics.get("answer"):  # the metrics of an older run have none
        print_answer(answer, with_reasons=False)
        say()
    say(f"{metrics['images']} images ({metrics['split']}), with 95% intervals:")
    print_table(
        [
            (
                f"  {FIGURE_NAMES[name]}",
                _figure(metrics[name], name),
                f"at most {high:.3f}" if name in BOUNDED_RATES else f"{_figure(low, name)} to {_figure(high, name)}",
            )
            for name, (low, high) in metrics["intervals"].items()
        ]
    )
    if bound := metrics.get("promise"):
        passing = bound["good_pass_rate"]
        say(bound["statement"] + ("" if passing is None else f" {passing:.1%} of good parts pass without review."))
    if not (by_class and (rows := metrics["per_class"])):
        return
    _print_by_name("Class", rows)
    if kinds := metrics.get("per_kind"):
        _print_by_name("Kind of defect", kinds)
    if voc := metrics.get("voc"):
        say(
            f"\nBy Pascal VOC's rules: all-point mAP {voc['map']:.3f}; at score 0.5, precision {voc['precision']:.3f}, "
            f"recall {voc['recall']:.3f}, F1 {voc['f1']:.3f}. {metrics['images_per_second']:.0f} frames a second."
        )


def _figure(value: float | None, name: str) -> str:
    return "-" if value is None else format_figure(value, name, ".3f")


def _print_by_name(heading: str, rows: Mapping[str, Mapping[str, Any]]) -> None:
    """Print a table with a count and some figures for each name."""
    count, *figures = (key for key in next(iter(rows.values())) if not key.startswith("voc_"))
    say()
    print_table(
        [
            (heading, count.capitalize(), *(FIGURE_NAMES[key] for key in figures)),
            *((name, row[count], *(_figure(row[key], key) for key in figures)) for name, row in rows.items()),
        ]
    )

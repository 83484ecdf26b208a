"""Write results as JSON, CSV and Markdown tables."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from scar_datasets.outputs import Outputs, atomic, markdown, write
from scar_models.outputs import report_files


def as_markdown(table: pd.DataFrame, digits: int = 3) -> str:
    """A table without its index. Cells stay text, and a missing one is a dash."""

    def cell(value: Any) -> str:
        if pd.isna(value):
            return "-"
        if isinstance(value, float):
            return f"{value:.0f}" if abs(value) >= 10**digits else f"{value:.{digits}g}"
        return markdown.text(value)

    header, rule = map(cell, table.columns), ["---"] * table.shape[1]
    rows = [header, rule, *(map(cell, row) for row in table.itertuples(index=False))]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A cell that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        runs = isinstance(value, str) and re.match(r"[=+@\t\r]|-(?!\d+$)", value)
        return f"'{value}" if runs else value

    with atomic(path) as scratch:
        table.map(inert).rename(columns=inert).to_csv(scratch, index=False)


def write_report(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    about: Mapping[str, Any],
    *,
    force: bool = False,
) -> str:
    """Write each table as CSV, all as `report.json` and `report.md`, and return the Markdown.

    Raises:
        OutputError: Without `force`, if one of the files is there and is not an untouched report.
    """
    records = {
        name: json.loads(table.to_json(orient="records", double_precision=12))
        for name, table in tables.items()
    }
    text = "\n\n".join(
        f"## {name.replace('_', ' ').capitalize()}\n\n{as_markdown(table)}"
        for name, table in tables.items()
    )
    with Outputs("report", report_files(*tables)).claim(folder, force=force):
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")
        write(folder / "report.json", f"{json.dumps({**about, **records}, indent=1)}\n".encode())
        write(folder / "report.md", f"{text}\n".encode())
    return text

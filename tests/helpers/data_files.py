"""Writers of the same rows in each format of data."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def class_label(*names):
    return {"names": names, "_type": "ClassLabel"}


def write_parquet(columns, path="data.parquet", features=None, **options):
    """`features` are stored as the `datasets` library stores them."""
    table = pa.table(columns)
    if features:
        described = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": described})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def write_workbook(path="data.xlsx", **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if name.startswith("Hidden"):
            sheet.sheet_state = "hidden"
    book.save(path)
    return path


def write_as(suffix, columns):
    path = f"data{suffix}"
    rows = list(zip(*columns.values(), strict=True))
    if suffix == ".parquet":
        write_parquet(columns, path, row_group_size=7)
    elif suffix == ".xlsx":
        write_workbook(path, Sheet=[list(columns), *rows])
    elif suffix == ".npz":
        np.savez_compressed(path, **columns)
    else:
        objects = [dict(zip(columns, row, strict=True)) for row in rows]
        Path(path).write_text(json.dumps(objects, indent=2))
    return path

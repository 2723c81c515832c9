"""The rows of a CSV file or of a worksheet, as typed columns."""

from collections.abc import Collection, Iterable

from toolpacks._csv import Sheet
from toolpacks._csv.layout import Row
from toolpacks.data._pack import Source
from toolpacks.data.inference import Inference
from toolpacks.data.session import Session
from toolpacks.data.staging import Column, Staged, stage


def read_rows(
    session: Session,
    source: Source,
    sheet: Sheet,
    rows: Iterable[Row],
    with_point: Collection[str] = (),
) -> Staged:
    nulls = {"", *source.nulls}
    cells = ([None if cell.strip() in nulls else cell for cell in row] for row in rows)
    relation = stage(session, cells, sheet.names)
    columns = [Column(name, f"c{number}") for number, name in enumerate(sheet.names)]
    inference = Inference(session, relation, source, with_point=with_point)
    columns = inference.typed(columns)
    for column in columns:
        is_text = not (column.typed or column.unsettled or column.name in source.text_columns)
        if is_text:  # Spaces around a word are padding, or a slip that nobody can see.
            column.typed, column.is_lossy = f"trim({column.written})", True
    return Staged(relation, columns, sheet.notes)

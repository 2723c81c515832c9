"""Tables as spreadsheets save and open them."""

from toolpacks._csv.delimited import Splitter, Writer
from toolpacks._csv.reading import AMBIGUOUS, ReadOptions, Sheet, ambiguous

__all__ = ["AMBIGUOUS", "ReadOptions", "Sheet", "Splitter", "Writer", "ambiguous"]

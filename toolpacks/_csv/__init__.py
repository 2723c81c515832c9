"""Tables as spreadsheets save and open them."""

from toolpacks._csv.options import AMBIGUOUS, ReadOptions, ambiguous
from toolpacks._csv.reading import Sheet
from toolpacks._csv.splitting import Splitter
from toolpacks._csv.writing import Writer

__all__ = ["AMBIGUOUS", "ReadOptions", "Sheet", "Splitter", "Writer", "ambiguous"]

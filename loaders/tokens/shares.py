"""Which rows each reader of a dataset gets. No seed plays a part, so readers cannot disagree."""

from dataclasses import dataclass

import numpy as np

from flowdc.loaders.tokens.records import Array


@dataclass(frozen=True)
class PieceRows:
    """The rows of one piece whose run's number, modulo `period`, is in `residues`."""

    piece: int
    residues: range = range(1)
    period: int = 1
    run: int = 1  # rows that stay together

    def pick(self, first_row: int, count: int) -> Array:
        """The places of this part's rows among `count` rows that begin at `first_row`."""
        if len(self.residues) == self.period:
            return np.arange(count)
        residue = np.arange(first_row, first_row + count) // self.run % self.period
        return np.flatnonzero((self.residues.start <= residue) & (residue < self.residues.stop))


@dataclass(frozen=True)
class Share:
    """Each of `readers` gets an equal stretch of the pieces, with a fraction of one at its ends.

    So a single file feeds every reader, and of many files a reader shares at most two.
    """

    pieces: int
    reader: int
    readers: int
    run: int = 1

    def piece_numbers(self) -> Array:
        start = self.reader * self.pieces
        return np.arange(start // self.readers, -(-(start + self.pieces) // self.readers))

    def part(self, piece: int) -> PieceRows:
        start = self.reader * self.pieces - piece * self.readers
        residues = range(max(start, 0), min(start + self.pieces, self.readers))
        return PieceRows(piece, residues, self.readers, self.run)

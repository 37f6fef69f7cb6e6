"""Which folds of the loaded rows are trained on, and which are held out.

The planner gives every labelled row a fold number. One fold is the held-out rows. The others are
the training rows, which are cut into several folds only if there is something to cross-validate.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Folds:
    """The folds of one fit. Every fold that is listed has some rows."""

    training: list[int]
    held_out: list[int]  # empty if no rows are held out
    refit: bool = False  # whether the final model is to learn from the held-out rows too
    ordered: bool = False  # whether later folds hold later rows, by `split_column` or a window
    grouped: bool = False  # whether `split_by` keeps groups of rows in one fold

    @property
    def refits(self) -> bool:
        """Whether a second fit follows the evaluation."""
        return self.refit and bool(self.held_out)

    @property
    def final(self) -> list[int]:
        """The folds that the final model is fitted to."""
        return self.training + self.held_out if self.refit else self.training

    @property
    def evaluated(self) -> list[int]:
        """The folds that the metrics are computed on."""
        return self.held_out or self.training

    @property
    def evaluated_on(self) -> str:
        """The words with which the metrics say what rows they describe."""
        return "held-out rows" if self.held_out else "training rows"

    @property
    def is_random(self) -> bool:
        """Whether the held-out rows are like the others, and not later rows or chosen groups."""
        return not (self.ordered or self.grouped)

    def for_refit(self) -> Self:
        """Return the folds of a fit that trains on all the final rows and holds none out."""
        return replace(self, training=self.final, held_out=[])

    def row_counts(self, rows_by_fold: Mapping[int, float]) -> dict[str, int]:
        """Return a record's counts of rows. The training and held-out rows add up to `rows`."""
        folds_by_name = {
            "rows": list(rows_by_fold),
            "training_rows": self.training,
            "held_out_rows": self.held_out,
        }
        if self.refits:
            folds_by_name["refitted_rows"] = self.final
        return {
            name: round(sum(rows_by_fold[fold] for fold in folds))
            for name, folds in folds_by_name.items()
        }

"""All the rows of one fit."""

from dataclasses import dataclass, field, replace

from torch import Tensor

from dubito.core.input_spec import InputSpec
from dubito.core.rows import Rows
from dubito.core.splits import Splitter
from dubito.errors import DubitoError


@dataclass(frozen=True)
class Data:
    """The rows to train on, and those held out for stopping and calibration."""

    train: Rows
    validation: Rows | None = None
    unlabelled: Tensor | None = None
    """Inputs from where the model will be used."""
    reserved: bool = False
    """Whether an outer method scores on `validation`, so that not even folds may train on it."""
    splitter: Splitter = field(default_factory=Splitter)
    given: bool = False
    """Whether `validation` is the user's own, on which every member is then scored."""
    whole: Rows | None = None
    """For rows in time order: all of them, the newest too, for `Method.refit`."""
    refitting: bool = False
    """Whether a first fit has already measured the noise, on rows that this one trains on."""

    @property
    def inputs(self) -> InputSpec:
        """What a row is."""
        return self.train.spec

    def with_the_newest(self, seed: int) -> "Data":
        """The `whole` split anew: with other groups held out, or else the oldest rows."""
        rows = self.whole
        assert rows is not None
        assert rows.info.time is not None
        share = min(len(self.validation_for("Refitting")) / len(rows), 0.5)
        time = -rows.info.time if rows.info.group is None else None
        kept, held = self.splitter.flags(rows, replace(rows.info, time=time), share, seed)
        train, validation = (rows.take(flags.nonzero()[:, 0]) for flags in (kept, held))
        return replace(self, train=train, validation=validation or None, whole=None)

    def validation_for(self, who: str) -> Rows:
        """The validation rows, which `who` cannot do without."""
        if self.validation is None:
            raise DubitoError(
                f"{who} needs rows that it does not train on, and there are none. "
                "Set validation above 0, or give more rows."
            )
        return self.validation

"""All the rows of one fit."""

from dataclasses import dataclass, field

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

    @property
    def inputs(self) -> InputSpec:
        """What a row is."""
        return self.train.spec

    def validation_for(self, who: str) -> Rows:
        """The validation rows, which `who` cannot do without."""
        if self.validation is None:
            raise DubitoError(
                f"{who} needs rows that it does not train on, and there are none. "
                "Set validation above 0, or give more rows."
            )
        return self.validation

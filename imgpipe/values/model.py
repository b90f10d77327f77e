"""What a stage has learnt."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from imgpipe.values.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Named arrays of numbers or text, on the host. `imgpipe.write` saves it as `.npz`.

    Attributes:
        method: What kind of model it is, for the stage that applies it.
        features: How the features that it learnt from were made.
    """

    method: str
    arrays: Mapping[str, np.ndarray]
    features: str = ""

    def summary(self) -> Table:
        return Table(
            {"array": list(self.arrays), "shape": [str(each.shape) for each in self.arrays.values()]}
        )

    def __repr__(self) -> str:
        return f"<Model {self.method} ({', '.join(self.arrays)})>"

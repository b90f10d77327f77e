"""Stages that make tables."""

from typing import Annotated

from pydantic import Field

from imgpipe.errors import warn
from imgpipe.ops.counting import label_counts
from imgpipe.stages.declare import stage
from imgpipe.values import Labels, Table


@stage()
def volumes(
    labels: Labels,
    column: Annotated[str, Field(pattern=r"^\w+$")] = "label",
    note: str = "",
) -> Table:
    """The volume of each label, in millilitres.

    Args:
        labels: The regions to measure. They are listed by name if they have names.
        column: The heading of the column that names them.
        note: A remark to show beside the table in the report.
    """
    counts = dict.fromkeys(range(1, len(labels.names) + 1), 0) | label_counts(labels.data)
    names = [labels.names[n - 1] if 0 < n <= len(labels.names) else n for n in counts]
    voxel = labels.voxel_ml
    if voxel is None:
        warn(f"Volumes are left empty: the image {'is not 3D' if labels.unit else 'has no voxel size'}.")
    millilitres = [voxel and float(f"{count * voxel:.9g}") for count in counts.values()]
    return Table({column: names, "ml": millilitres}, {"ml": "mL"}, note)

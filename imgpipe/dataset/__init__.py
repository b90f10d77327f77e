"""From folders, globs and manifests to a list of cases."""

from imgpipe.dataset.case import Case
from imgpipe.dataset.finding import find_cases

__all__ = ["Case", "find_cases"]

"""Images to try things on. The file `data/NOTICE` credits the real ones."""

from imgpipe.samples.digits import glyphs
from imgpipe.samples.packaged import head, nuclei, nuclei_truth
from imgpipe.samples.simulated import lesion, lesion_truth, t2

__all__ = ["glyphs", "head", "lesion", "lesion_truth", "nuclei", "nuclei_truth", "t2"]

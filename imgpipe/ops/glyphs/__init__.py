"""Stacks of small images: normalising them, their projection profiles, and classifying those."""

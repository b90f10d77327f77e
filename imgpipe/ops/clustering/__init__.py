"""Fuzzy C-means, with a bias field and a spatial term. docs/methods.md describes it."""

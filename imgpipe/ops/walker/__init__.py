"""The random walker, and the multigrid that preconditions it. See docs/methods.md."""

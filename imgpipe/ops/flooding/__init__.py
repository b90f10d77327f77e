"""The marker watershed, without a priority queue. docs/methods.md describes it."""

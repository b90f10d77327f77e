"""The marker watershed and peaks, without a priority queue. docs/methods.md describes them."""

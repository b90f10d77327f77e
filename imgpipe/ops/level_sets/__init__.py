"""Surfaces as the zero level of a field, and how they move. See docs/methods.md."""

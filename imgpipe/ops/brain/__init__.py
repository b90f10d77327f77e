"""What is particular to T1-weighted heads. docs/methods.md describes it."""

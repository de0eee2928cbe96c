"""Subview propagation and its clean-ups, after IREE's passes of the same names. `docs/memory.md` describes them."""

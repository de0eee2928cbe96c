"""A compiled model: a BEF file with further sections. `docs/file-format.md` gives the layout."""

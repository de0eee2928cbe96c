"""BEF, the binary executable format of TFRT. `layout`, `attributes` and `reader` work without the IR."""

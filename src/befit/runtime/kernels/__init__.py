"""The kernels that BEF programs call: the built-in `tfrt.*` ones, and the registry that takes more."""

"""The public functions, which `befit` re-exports."""

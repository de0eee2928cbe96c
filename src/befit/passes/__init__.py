"""Passes: each rewrites a module and keeps its meaning."""

"""Ops that several frameworks have, written once."""

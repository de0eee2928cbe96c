"""Every case that is known to fail, with its reason. A listed case that passes fails its test."""

KNOWN_FAILURES: dict[str, str] = {}

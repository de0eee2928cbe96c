"""The base of every error that input can cause."""


class Error(Exception):
    """A model, file or argument that befit refuses. The message names the cause and the place."""

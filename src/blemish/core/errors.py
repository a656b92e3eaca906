"""The errors that a user is meant to read."""


class BlemishError(Exception):
    """A request that is refused. The message gives the cause and the remedy."""


class UnreadableImageError(BlemishError):
    """One image cannot be read. Batches record it and go on."""

"""The errors that users are expected to meet. Each names the file, the cause and the way out."""


class SelsearchError(Exception):
    """The job could not be done."""

    exit_status = 1


class UsageError(SelsearchError, ValueError):
    """A wrong option, argument or config."""

    exit_status = 2


class ImageError(SelsearchError):
    """An image file that cannot be read."""

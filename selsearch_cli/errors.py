"""The errors that users are expected to meet. Each names the file, the cause and the way out."""

# What Python raises when parsed data, such as JSON, has another shape than the code expects.
MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


class SelsearchError(Exception):
    """The job could not be done. Every error that a user is expected to meet is one of these.

    Examples
    --------
    >>> from selsearch_cli import propose
    >>> try:
    ...     propose("gone.jpg")
    ... except SelsearchError as error:
    ...     print(error)
    gone.jpg: No such file or directory.
    """

    exit_status = 1


class UsageError(SelsearchError, ValueError):
    """A wrong option, argument or config."""

    exit_status = 2


class ImageError(SelsearchError):
    """An image file that cannot be read."""


class DamageError(SelsearchError):
    """A file of ours that fails its checks."""


class OutageError(SelsearchError):
    """A fault of the network, which says nothing about any image. It stops the command."""


def missing_extra(purpose: str, extra: str, packages: str) -> SelsearchError:
    return SelsearchError(
        f"{purpose} needs selsearch-cli[{extra}]. Install it beside selsearch: "
        f"pip install {packages}"
    )

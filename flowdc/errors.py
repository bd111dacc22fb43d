"""The errors that users see. Each message says what was wrong, where, and what to do next."""


class FlowdcError(Exception):
    """The base of all our errors. The command line prints it without a traceback."""

    exit_status = 1


class InputError(FlowdcError, ValueError):
    """A wrong call or unusable input."""

    exit_status = 2


class DatasetError(InputError):
    """A dataset is missing, unfinished, damaged or of a newer format."""


class StorageError(FlowdcError):
    """Remote storage could not be read or written."""


class MissingExtraError(FlowdcError, ImportError):
    """An optional package is not installed."""

    exit_status = 2

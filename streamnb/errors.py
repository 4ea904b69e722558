"""What can go wrong. Every message names the place and the cause."""

from streamnb_connectors.errors import ConnectorError, SourceSettingsError


class StreamNBError(Exception):
    """A failure while running. The command line exits with status 1."""


class SettingsError(StreamNBError, ValueError):
    """Wrong usage or settings. The command line exits with status 2."""


class EventError(StreamNBError, ValueError):
    """An event that cannot be used. The model is left as it was."""


class ModelFileError(SettingsError):
    """A file that is not a whole saved model."""


class NewerFormatError(ModelFileError):
    """A file that a later release has saved."""


FAILURES = (StreamNBError, ConnectorError, OSError)
WRONG_USAGE = (SettingsError, SourceSettingsError)

"""Failures of a whole source or sink. A single bad event is among its batch's `faults` instead."""


class ConnectorError(Exception):
    """Reading or writing failed."""


class SourceSettingsError(ConnectorError, ValueError):
    """The source or sink is not what its settings say."""


class Outage(ConnectorError):
    """A broker is not answering, or has refused a batch. Trying again later may work."""

"""gpuevent's exceptions. Each also derives from the built-in that PyTorch raises in its place."""

__all__ = ["DeviceError", "Error", "NotReadyError", "TimingError", "UnavailableError"]


class Error(Exception):
    """The base of gpuevent's own exceptions."""


class UnavailableError(Error, RuntimeError):
    """There is no such backend or device, or a GPU object was used after `fork`."""


class TimingError(Error, ValueError, RuntimeError):
    """Two events cannot be timed: one is untimed or unrecorded, or their devices differ."""


class NotReadyError(Error, RuntimeError):
    """A time was read before its events had completed."""


class DeviceError(Error, RuntimeError):
    """The driver or the queued work failed, or the process that recorded the event died."""

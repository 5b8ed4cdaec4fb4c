"""How `Event` and `Stream` relate to their backends' subclasses and to users' own."""

from __future__ import annotations

from typing import Any

from gpuevent.backend import Backend


def bind(cls: type[Any], backend: Backend | None, role: str) -> None:
    """Set up a new subclass. `role` is the attribute of a backend that names its own."""
    if backend is not None:
        cls._only = backend
        setattr(backend, role, cls)
    elif (
        cls._only is None
        and cls.__module__ != "gpuevent._event"
        and not hasattr(cls, "__getattr__")
    ):
        # A user's subclass of the generic class keeps its type, so it borrows the vendor's members.
        def borrow(self: Any, name: str) -> Any:
            if "_backend" in vars(self):
                for base in getattr(self._backend, role).__mro__:
                    if name in vars(base):
                        member = vars(base)[name]
                        return member.__get__(self) if hasattr(member, "__get__") else member
            return object.__getattribute__(self, name)

        cls.__getattr__ = borrow


class SetByInit:
    """Stands in for an attribute that `__init__` sets, to explain its absence."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        raise RuntimeError(
            f"this {type(instance).__name__} was never initialized: a subclass's __init__ must "
            "call super().__init__()"
        )

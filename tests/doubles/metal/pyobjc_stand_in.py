"""Stands in for PyObjC's modules `objc` and `Metal`: attributes become messages to the double."""

import ctypes

from . import double
from .objc import Range, pool, runtime, send

MTLResourceStorageModePrivate = 32
RETURN_OBJECTS = ("new", "commandBuffer", "blitCommandEncoder")


class objc_object:
    def __init__(self, address):
        self._address = address

    def __getattr__(self, name):
        selector = runtime().sel_registerName(name.replace("_", ":").encode())
        kind = ctypes.c_void_p.from_address(self._address)
        if not runtime().class_respondsToSelector(kind, ctypes.c_void_p(selector)) & 0xFF:
            raise AttributeError(name)

        def message(*arguments):
            with pool():
                result = send(self._address, name.replace("_", ":"), *map(_convert, arguments))
                if name.startswith(RETURN_OBJECTS):
                    return objc_object(send(result, "retain"))

        return message


def _convert(value):
    if isinstance(value, objc_object):
        return ctypes.c_void_p(value._address)
    return Range(*value) if isinstance(value, tuple) else value


def pyobjc_id(obj):
    return obj._address


def MTLCreateSystemDefaultDevice():
    return objc_object(int(double.load().device))

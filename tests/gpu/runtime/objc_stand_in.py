"""A strict stand-in for PyObjC's bridge: calls are checked against their type encodings."""

import functools
import threading
from collections import namedtuple
from contextlib import contextmanager

MTLSize = namedtuple("MTLSize", "width height depth")
MTLOrigin = namedtuple("MTLOrigin", "x y z")
SIZE, ORIGIN = "{MTLSize=QQQ}", "{MTLOrigin=QQQ}"


def _is_unsigned(value):
    return type(value) is int and 0 <= value < 2**64


_ACCEPTS = {
    "@": lambda value: isinstance(value, NSObject | str),
    ":": lambda value: isinstance(value, str),
    "Q": _is_unsigned,
    "q": lambda value: type(value) is int,
    "Z": lambda value: type(value) is bool,
    "^v": lambda value: isinstance(value, bytes),
    "^@": lambda value: value is None,  # An output argument; PyObjC returns its value.
    SIZE: lambda value: type(value) is MTLSize and all(map(_is_unsigned, value)),
    ORIGIN: lambda value: type(value) is MTLOrigin and all(map(_is_unsigned, value)),
}

# Selector -> (the class or protocol, its result's encoding, its arguments' encodings).
SELECTORS = {}
_thread = threading.local()


@contextmanager
def autorelease_pool():
    outer, _thread.in_pool = getattr(_thread, "in_pool", False), True
    try:
        yield
    finally:
        _thread.in_pool = outer


class NSObject:
    def __init_subclass__(cls):
        for name, member in vars(cls).items():
            if signature := getattr(getattr(member, "__func__", member), "signature", None):
                SELECTORS[name.replace("_", ":")] = (cls.__name__, *signature)


def selector(result, *encodings):
    def declare(method):
        @functools.wraps(method)
        def checked(self, *arguments):
            assert len(arguments) == len(encodings) == method.__name__.count("_")
            for argument, encoding in zip(arguments, encodings, strict=True):
                assert _ACCEPTS[encoding](argument), f"{method.__name__}: {argument!r}"
            if result == "@":
                assert getattr(_thread, "in_pool", False), f"{method.__name__} leaks: no pool"
            return method(self, *arguments)

        checked.signature = (result, encodings)
        return checked

    return declare

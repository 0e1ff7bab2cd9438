"""A fingerprint of the Python values that a model and a loss can reach, which a recording takes to be constant."""

import dis
import functools
import hashlib
import pickle
import site
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_MOST_BYTES = 2**18


def fingerprint(*roots: object) -> bytes | None:
    """None if they reach too much, or something that cannot be looked into, such as a file."""
    digest = _Digest()
    try:
        _Walker(digest, pickle.HIGHEST_PROTOCOL).dump(roots)
    except Exception:
        return None
    return digest.hash.digest()


class _Digest:
    def __init__(self) -> None:
        self.hash, self._length = hashlib.sha256(), 0

    def write(self, data: bytes) -> None:
        self._length += memoryview(data).nbytes
        if self._length > _MOST_BYTES:
            raise OverflowError
        self.hash.update(data)


class _Walker(pickle.Pickler):
    """It follows the user's code to its closures, globals and class attributes. Installed libraries' are left out."""

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, Tensor):  # A recording reads its values anew.
            return _holding((id(value), value.data_ptr(), value.requires_grad))
        if isinstance(value, nn.Module):
            return _holding((type(value), {name: part for name, part in vars(value).items() if not _is_empty(part)}))
        if isinstance(value, MethodType):
            return _holding((value.__func__, value.__self__))
        if isinstance(value, FunctionType):
            return _holding((id(value), list(_reached_by(value))))
        if isinstance(value, type):
            own = (vars(kind) for kind in value.__mro__ if not _is_installed(kind.__module__))
            return _holding((id(value), [_unwrapped(part) for each in own for part in each.values()]))
        if isinstance(value, ModuleType | weakref.ref):
            return _holding(id(value))
        return NotImplemented


def _holding(state: object) -> Any:
    """As a state, and not as an argument, so that it may lead back to its holder."""
    return tuple, (), state


def _is_empty(value: object) -> bool:
    """Most of a module's attributes are hooks that it does not have, and pickle is slow on them."""
    return isinstance(value, dict | set) and not value


def _unwrapped(attribute: Any) -> object:
    if isinstance(attribute, property):
        return attribute.fget
    if isinstance(attribute, staticmethod | classmethod):
        return attribute.__func__
    is_machinery = hasattr(attribute, "__get__") or type(attribute).__module__ in ("_abc", "typing")
    return None if is_machinery and not isinstance(attribute, FunctionType) else attribute


def _reached_by(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It has no value yet.
            yield cell.cell_contents
    if _is_installed(function.__module__):
        return
    yield function.__defaults__, function.__kwdefaults__, vars(function)
    variables, attributes = _names_in(function.__code__)
    for value in map(function.__globals__.get, variables):
        yield value
        if isinstance(value, ModuleType) and not _is_installed(value.__name__):
            yield list(map(vars(value).get, attributes))


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> tuple[list[str], list[str]]:
    """The global ones, and all."""
    variables = [one.argval for one in dis.get_instructions(code) if one.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")]
    attributes = list(code.co_names)
    for inner in (_names_in(one) for one in code.co_consts if isinstance(one, CodeType)):
        variables, attributes = variables + inner[0], attributes + inner[1]
    return variables, attributes


@functools.cache
def _is_installed(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and (package in {"entire", *sys.stdlib_module_names} or path.startswith(_INSTALLED))

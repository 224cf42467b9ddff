"""A hash of what a function does, which is the same in every process.

It covers the function's code, defaults and closure, and the globals that it names. The program's own functions, classes
and modules are followed in the same way, while those of installed libraries count by name. Other values count by what
`pickle` would store. `pickle`'s own bytes would not do, since they depend on the order of sets and on which objects are
shared. File names, line numbers and comments play no part.
"""

import copyreg
import dis
import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

_ITEMS_AT_ONCE = 1 << 20

# The bit of `type.__flags__` that classes written in C usually lack.
_HEAP_TYPE = 1 << 9

_ATOMS: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda _: b"N",
    bool: lambda value: b"T" if value else b"F",
    int: lambda value: b"I%x" % value,
    float: lambda value: b"R%r" % value,
    str: lambda value: b"S" + value.encode(errors="surrogatepass"),
    bytes: lambda value: b"B" + value,
}


def fingerprint(function: Callable[..., object]) -> str:
    """32 hexadecimal digits. Raises `TypeError`, naming the value, if the function uses one that has no fingerprint."""
    walk = _Walk(_home_package(function))
    try:
        return walk.hash_of([function]).hex()
    except Exception as error:
        name = getattr(function, "__qualname__", type(function).__qualname__)
        culprit = ", which uses ".join(walk.trail) or "it"
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        advice = 'pass key="v1", and change that whenever the result would change'
        raise TypeError(f"cannot tell when {name} changes: no fingerprint for {culprit} ({cause}); {advice}") from error


def _home_package(function: Any) -> str:
    """The package of the function inside any wrappers. It is the program's own, even if it is installed."""
    if isinstance(function, functools.partial):
        return _home_package(function.func)
    return _package(getattr(function, "__module__", None) or "")


def _package(module: str) -> str:
    return module.partition(".")[0]


class _Walk:
    def __init__(self, home: str) -> None:
        self._home = home
        # By id. Each value is kept, so that no other takes its id.
        self._seen: dict[int, tuple[object, bytes]] = {}
        self._depth = 0
        # The named values that lead to the one at hand. An exception leaves it as it was.
        self.trail: list[str] = []

    def hash_of(self, values: Iterable[object]) -> bytes:
        hasher = hashlib.blake2b(digest_size=16)
        for value in values:
            token = self._token(value)
            hasher.update(len(token).to_bytes(8))
            hasher.update(token)
        return hasher.digest()

    def _token(self, value: object) -> bytes:
        if encode := _ATOMS.get(type(value)):
            return encode(value)
        if id(value) not in self._seen:
            # What it stands for within itself.
            self._seen[id(value)] = value, b"^%d" % self._depth
            self._depth += 1
            self._seen[id(value)] = value, b"#" + self.hash_of(self._parts(value))
            self._depth -= 1
        return self._seen[id(value)][1]

    def _named(self, kind: str, values: Iterable[tuple[str, object]]) -> Iterator[object]:
        for name, value in values:
            self.trail.append(f"the {kind} {name!r}")
            yield from (kind, name, value)
            self.trail.pop()

    def _parts(self, value: Any) -> Iterator[object]:
        """The values that stand for this one, the first of which tells its kind."""
        kind = type(value)
        if kind in (tuple, list):
            yield kind.__name__
            yield from value
        elif kind in (dict, MappingProxyType):
            yield "dict"
            for pair in value.items():
                yield from pair
        elif isinstance(value, set | frozenset):
            yield from ("set", kind, getattr(value, "__dict__", None), *sorted(map(self._token, value)))
        elif kind is CodeType:
            yield from ("code", value.co_code, value.co_exceptiontable, value.co_consts, value.co_names)
            yield from (value.co_varnames, value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount)
            yield value.co_flags
        elif kind is FunctionType:
            yield from self._function(value)
        elif isinstance(value, type):
            yield from self._class(value)
        elif isinstance(value, ModuleType):
            yield from ("module", value.__name__)
            if self._is_own(vars(value)):
                yield from self._named("global", _members(value))
        elif isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
            yield from ("array", str(value.dtype), value.shape, _contents(value))
        elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            stored = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
            yield from ("tensor", str(value.dtype), tuple(value.shape), stored.numpy())
        else:
            yield from self._object(value)

    def _function(self, function: FunctionType) -> Iterator[object]:
        namespace = function.__globals__
        code = function.__code__
        is_own = self._is_own(namespace)
        if not is_own and _is_found_as(namespace.get("__name__"), code.co_qualname, function):
            yield from ("name", namespace["__name__"], code.co_qualname)
            return
        yield from ("function", function.__name__, code)
        positional = reversed(code.co_varnames[: code.co_argcount])
        yield from self._named("default of", zip(positional, reversed(function.__defaults__ or ()), strict=False))
        yield from self._named("default of", (function.__kwdefaults__ or {}).items())
        yield from self._named("closure variable", _closure(function))
        yield from self._named("attribute", vars(function).items())
        if is_own:
            yield from self._named("global", self._globals(code, namespace))

    def _globals(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[tuple[str, object]]:
        """What the code reads from its module or imports. Of the program's own modules, only the members it names."""
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            name = step.argval
            if step.opname == "IMPORT_NAME":
                level, members = (earlier.argval for earlier in steps[position - 2 : position])
                yield from self._imports("." * level + name, members, namespace)
            elif step.opname not in ("LOAD_GLOBAL", "LOAD_NAME") or name == "__name__":
                # A spawned worker calls the main module by another name.
                continue
            elif name in namespace:
                value = namespace[name]
                for later in range(position + 1, len(steps)):
                    is_module = isinstance(value, ModuleType) and self._is_own(vars(value))
                    if not (is_module and steps[later].opname in ("LOAD_ATTR", "LOAD_METHOD")):
                        break
                    name += f".{steps[later].argval}"
                    value = getattr(value, steps[later].argval, None)
                yield name, value
            elif name in ("eval", "exec", "globals"):
                self.trail.append(f"the call of {name!r}")
                raise TypeError("it can reach any global")
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._globals(constant, namespace)

    def _imports(
        self, name: str, members: tuple[str, ...] | None, namespace: dict[str, Any]
    ) -> Iterator[tuple[str, object]]:
        """What an import statement gives, if that is the program's own. A library is left unimported."""
        try:
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
            top = importlib.util.find_spec(_package(name))
            if top is None or not self._is_own({"__name__": name, "__file__": top.origin if top.has_location else ""}):
                return
            __import__(name, fromlist=members or ())
        except ImportError:
            return
        module = sys.modules[name]
        if members is None:
            yield name, module
        for member in members or ():
            yield f"{name}.{member}", getattr(module, member, None)

    def _class(self, kind: type) -> Iterator[object]:
        module = sys.modules.get(kind.__module__)
        is_library = module is not None and not self._is_own(vars(module))
        if not kind.__flags__ & _HEAP_TYPE or (is_library and _is_found_as(kind.__module__, kind.__qualname__, kind)):
            yield from ("name", kind.__module__, kind.__qualname__)
            return
        yield from ("class", kind.__name__, kind.__bases__)
        yield from self._named("attribute", _members(kind))

    def _object(self, value: Any) -> Iterator[object]:
        if isinstance(value, Enum):
            yield from ("member", type(value), value.name, value.value)
        elif isinstance(value, staticmethod | classmethod):
            yield from (type(value), value.__func__)
        elif isinstance(value, property):
            yield from (type(value), value.fget, value.fset)
        elif isinstance(value, functools.cached_property):
            yield from (type(value), value.func)
        elif isinstance(value, MethodType | BuiltinFunctionType) and self._is_library_function(value):
            yield from ("name", type(value.__self__), value.__name__)
        elif isinstance(value, MethodType):
            yield from ("method", value.__func__, value.__self__)
        elif type(value) is object or value is os.environ:
            raise TypeError("it differs from one process to the next")
        else:
            yield from self._pickled(value)

    def _is_library_function(self, method: Any) -> bool:
        """Whether a library offers a method of its own hidden object as a function, like `random.shuffle`."""
        module = sys.modules.get(type(method.__self__).__module__)
        return module is not None and vars(module).get(method.__name__) is method and not self._is_own(vars(module))

    def _pickled(self, value: Any) -> Iterator[object]:
        reduce = copyreg.dispatch_table.get(type(value))
        recipe: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if not isinstance(recipe, str):
            # The fourth and fifth, if any, are iterators over a container's items.
            yield from ("object", *recipe[:3], *(list(items or ()) for items in recipe[3:5]))
        elif hasattr(value, "__wrapped__"):
            yield from (type(value), value.__wrapped__)
        else:
            yield from ("name", type(value).__name__, getattr(value, "__module__", None), recipe)

    def _is_own(self, namespace: Mapping[str, Any]) -> bool:
        """Whether these are the globals of one of the program's own modules."""
        package = _package(namespace.get("__name__") or "__main__")
        file = namespace.get("__file__") or ""
        if package in ("__main__", "__mp_main__", self._home):
            return True
        if package == __package__ or not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep)):
            return False
        return package not in sys.stdlib_module_names or not (file or sys.base_prefix).startswith(sys.base_prefix)


def _is_found_as(module: str | None, qualified_name: str, value: object) -> bool:
    found: object = sys.modules.get(module or "")
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found is value


def _members(holder: type | ModuleType) -> Iterator[tuple[str, object]]:
    """All but the interpreter's and the standard library's bookkeeping, such as `__module__` and `_member_map_`."""
    for name, value in sorted(vars(holder).items()):
        is_bookkeeping = name == "_abc_impl" or (name.startswith("_") and name.endswith("_"))
        is_method = isinstance(value, FunctionType | staticmethod | classmethod) and not name.startswith("__annotate")
        if is_method or not is_bookkeeping:
            yield name, value


def _closure(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue
        yield name, value


def _contents(array: np.ndarray[Any, Any]) -> object:
    """The items, or their hash. Only a piece is copied at a time, since the array may be a mapped file."""
    if array.dtype.hasobject or array.dtype.names:
        return array.tolist()
    hasher = hashlib.sha256()
    items = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _ITEMS_AT_ONCE):
        hasher.update(items[start : start + _ITEMS_AT_ONCE].tobytes())
    return hasher.digest()

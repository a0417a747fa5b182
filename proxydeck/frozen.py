"""`@frozen`, which makes a dataclass whose fields are never assigned to again.

`@dataclass(frozen=True)` compiles six methods for each class, which is a tenth of the console's start. This compiles
only `__init__`, and all classes share the rest. It is mypy that refuses an assignment to a field.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, overload

from typing_extensions import dataclass_transform

T = TypeVar("T")


@overload
def frozen(cls: type[T], /) -> type[T]: ...
@overload
def frozen(*, eq: bool = True, slots: bool = False) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T] | None = None, /, *, eq: bool = True, slots: bool = False) -> Any:
    """With `eq=False`, an instance is equal only to itself."""

    def make(plain: type[T]) -> Any:
        made: Any = dataclass(eq=False, repr=False, slots=slots)(plain)
        made.__repr__ = _repr
        if eq:
            compared = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
            made.__eq__ = lambda self, other: type(other) is type(self) and compared(self) == compared(other)
            made.__hash__ = lambda self: hash(compared(self))
        return made

    return make if cls is None else make(cls)


def _repr(instance: Any) -> str:
    shown = (f"{each.name}={getattr(instance, each.name)!r}" for each in fields(instance) if each.repr)
    return f"{type(instance).__qualname__}({', '.join(shown)})"

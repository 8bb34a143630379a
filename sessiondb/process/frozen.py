"""A frozen dataclass that does not import `dataclasses` until someone treats it as one.

That module brings `inspect` and `ast` with it, which would add a sixth to the time of a short command.
"""

from typing import Any, NoReturn, Self, dataclass_transform


class _FromTwin:
    """An attribute that marks a dataclass, taken from a real one with the same fields."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, _: object, owner: type["Frozen"]) -> Any:
        import dataclasses

        declaring = next((cls for cls in owner.__mro__ if Frozen in cls.__bases__), None)
        if declaring is None:
            raise AttributeError(self._name)
        body = {name: value for name, value in vars(declaring).items() if name in declaring.__annotations__}
        twin = type(declaring.__name__, (), {**body, "__annotations__": declaring.__annotations__})
        value = getattr(dataclasses.dataclass(frozen=True)(twin), self._name)
        setattr(declaring, self._name, value)
        return value


@dataclass_transform(frozen_default=True)
class Frozen:
    """A subclass annotates its fields, names them in `__match_args__`, and has an `__init__` that fills `vars`."""

    __match_args__: tuple[str, ...]
    __dataclass_fields__ = _FromTwin()
    __dataclass_params__ = _FromTwin()

    def _values(self) -> tuple[object, ...]:
        return tuple(map(vars(self).__getitem__, self.__match_args__))

    def __eq__(self, other: object) -> bool:
        return self._values() == other._values() if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__match_args__)
        return f"{type(self).__qualname__}({fields})"

    def __replace__(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self.__match_args__} | changes)

    def __setattr__(self, name: str, value: object) -> None:
        _refuse(f"cannot assign to field {name!r}")

    def __delattr__(self, name: str) -> None:
        _refuse(f"cannot delete field {name!r}")


def _refuse(reason: str) -> NoReturn:
    from dataclasses import FrozenInstanceError

    raise FrozenInstanceError(reason)

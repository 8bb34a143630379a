"""A long list of parameters is written once, in the synchronous API."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def like(
    model: Callable[Concatenate[Any, P], object],
) -> Callable[[Callable[..., T]], Callable[Concatenate[Any, P], T]]:
    """Gives a method the parameters of `model`, for type checkers and `help`. It keeps its own result."""

    def decorate(method: Any) -> Any:
        result = inspect.signature(method).return_annotation
        method.__signature__ = inspect.signature(model).replace(return_annotation=result)
        return method

    return decorate

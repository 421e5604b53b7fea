"""Build a recipe's model with one thing set otherwise, or with another of its methods as the entry."""

import ast
import contextlib
import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import nn

from graphdiff.errors import GraphdiffError
from graphdiff.graph.code import ATTRIBUTE, CALL, DEFAULT_IN, Need, Variant
from graphdiff.record.torch import values
from graphdiff.record.torch.frames import is_own
from graphdiff.record.torch.methods import wrapping_own_methods
from graphdiff.record.torch.preserve import patched

_FEW = 2  # for a count that a method requires, such as the number of tokens to generate


class NoSuchVariantError(GraphdiffError):
    """This version has nothing that the variant could set or call."""


class _OwnDefault(NamedTuple):
    """Stands for the default that this version gives a setting."""

    where: str  # a method, or the class of a configuration

    def is_of(self, owner: Any) -> bool:
        name = getattr(owner, "__qualname__", "").replace(".<locals>", "")
        return self.where in (name, f"{name}.__init__")


class Overrides:
    """Gives settings other values where a module of the project first takes them: as arguments, or in a configuration.

    What that module hands on is left as it is, since a change may lie in just that.
    """

    def __init__(self, wanted: Mapping[str, Any]) -> None:
        self.defaults = {name: value for name, value in wanted.items() if isinstance(value, _OwnDefault)}
        # Ellipsis stands for any other value than the present one.
        self._wanted = {name: value for name, value in wanted.items() if name not in self.defaults}
        self.at_default: set[str] = set()
        self._depth = 0  # of the calls that are under way
        self.applied: dict[str, Any] = {}
        self._taken: set[str] = set()  # by the calls that are under way
        self._built_with: set[str] = set()

    def texts(self) -> list[str]:
        """Return a text for each setting that was changed."""
        given = [f"{name}={value!r}" for name, value in self.applied.items()]
        return [*given, *(f"{name} at its default" for name in sorted(self.at_default))]

    @contextlib.contextmanager
    def applying(self) -> Iterator[None]:
        with contextlib.ExitStack() as patches:
            patches.enter_context(wrapping_own_methods(self._overriding))
            if any(name.startswith(ATTRIBUTE) for name in self._wanted):
                patches.enter_context(patched(nn.Module, "__setattr__", self._setting_flags(nn.Module.__setattr__)))
            yield

    def _setting_flags(self, set_attribute: Callable[..., None]) -> Callable[..., None]:
        def setting_flags(module: nn.Module, name: str, value: Any) -> None:
            if type(value) is bool:
                flags = {ATTRIBUTE + name: value}
                self._set_in(flags, set())
                [value] = flags.values()
            set_attribute(module, name, value)

        return setting_flags

    def _overriding(self, method: Callable[..., Any], method_name: str) -> Callable[..., Any]:
        is_constructor, signature = method_name == "__init__", inspect.signature(method)
        if not is_constructor and self._wanted.keys().isdisjoint(signature.parameters):
            return method

        @functools.wraps(method)
        def overriding(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            if is_constructor and not self._depth:  # what the recipe gives, and not what a module hands on
                self._leave_to_defaults(bound.arguments, method)
            bound.apply_defaults()
            outer = self._taken
            left_alone = outer if is_constructor else outer | self._built_with
            taken = self._set_in(bound.arguments, left_alone, is_constructor)
            if is_constructor:
                for name, value in bound.arguments.items():
                    if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                        self._offer_keywords(value, method, left_alone)
                    if not isinstance(value, nn.Module | torch.Tensor) and not callable(value):
                        bound.arguments[name], fields = self._with_fields(value, left_alone)
                        taken |= fields
                self._built_with |= taken
            self._taken = outer | taken
            self._depth += 1
            try:
                return method(*bound.args, **bound.kwargs)
            finally:
                self._taken = outer
                self._depth -= 1

        return overriding

    def _leave_to_defaults(self, arguments: dict[str, Any], constructor: Callable[..., Any]) -> None:
        for name, default in self.defaults.items():
            if default.is_of(constructor):
                arguments.pop(name, None)
                self.at_default.add(name)
            for parameter, value in arguments.items():
                if default.is_of(type(value)) and not isinstance(value, nn.Module):
                    arguments[parameter] = _with_default(value, name)
                    self.at_default.add(name)

    def _set_in(
        self, settings: MutableMapping[str, Any], left_alone: set[str], is_constructor: bool = True
    ) -> set[str]:
        """Set those that are wanted, and return their names."""
        names = (self._wanted.keys() & settings.keys()) - left_alone
        for name in sorted(names):
            may_be_a_tensor = not is_constructor and self._wanted[name] is ... and settings[name] is None
            if name not in self.applied and not may_be_a_tensor:
                value = _other_value(settings[name], self._wanted[name])
                if value is not ...:
                    self.applied[name] = value
            if name in self.applied:
                settings[name] = self.applied[name]
        return names & self.applied.keys()

    def _offer_keywords(self, keywords: dict[str, Any], method: Callable[..., Any], left_alone: set[str]) -> None:
        """Add to `**kwargs` what the method reads from them, as in `kwargs.get("flash")`."""
        for name, wanted in self._wanted.items():
            if wanted is not ... and name not in left_alone and name in inspect.unwrap(method).__code__.co_consts:
                keywords[name] = self.applied[name] = wanted

    def _with_fields(self, configuration: Any, left_alone: set[str]) -> tuple[Any, set[str]]:
        """Return a configuration with the wanted values, and the names of the fields that were set."""
        if isinstance(configuration, MutableMapping):
            return configuration, self._set_in(configuration, left_alone)
        is_tuple = isinstance(configuration, tuple)
        offered: Any = getattr(configuration, "_fields", ()) if is_tuple else self._wanted
        fields = {name: getattr(configuration, name) for name in offered if hasattr(configuration, name)}
        names = self._set_in(fields, left_alone)
        if is_tuple and names:
            return configuration._replace(**fields), names
        for name in names:
            with contextlib.suppress(AttributeError, TypeError):  # a property
                object.__setattr__(configuration, name, fields[name])
        return configuration, names


def settings_of(variant: Variant) -> dict[str, Any]:
    return {need.name: _value_of(need) for need in variant.needs if need.value != CALL}


def _value_of(need: Need) -> Any:
    if need.value.startswith(DEFAULT_IN):
        return _OwnDefault(need.value.removeprefix(DEFAULT_IN))
    return ast.literal_eval(need.value) if need.value else ...


def _with_default(configuration: Any, name: str) -> Any:
    """Return a configuration in which one field has the default of its class."""
    kind = type(configuration)
    if dataclasses.is_dataclass(kind):  # it is made again, since `__post_init__` may fill in for a default
        others = [each.name for each in dataclasses.fields(kind) if each.init and each.name != name]
        return kind(**{other: getattr(configuration, other) for other in others})
    parameter = inspect.signature(kind).parameters.get(name)
    default = parameter.default if parameter else getattr(kind, name)
    if hasattr(configuration, "_replace"):
        return configuration._replace(**{name: default})
    if name not in dir(configuration):
        raise NoSuchVariantError(f"the configuration does not keep {name}")
    setattr(configuration, name, default)
    return configuration


def varied_call(model: Any, inputs: Any, variant: Variant, overrides: Overrides) -> tuple[Any, Any, list[str]]:
    """Return the entry and its inputs as the variant wants them, and a text for each method or tensor that it adds."""
    root, added = getattr(model, "__self__", model), []
    for name in (need.name for need in variant.needs if need.value == CALL):
        given = _by_name(model, inputs)
        if not _calls_the_model(root, name) and not _takes_the_example(root, name, given):
            raise NoSuchVariantError(f"{name} is no method that calls the model")
        model, inputs = getattr(root, name), _required_arguments(getattr(root, name), given)
        if getattr(model, "__self__", None) is root:
            model = named_call(root, name, model.__func__)
        added.append(f"{name}()")
    parameters = _parameters(model)
    for name, default in overrides.defaults.items():
        if name in parameters and default.is_of(model.forward if isinstance(model, nn.Module) else model):
            inputs = {other: value for other, value in _by_name(model, inputs).items() if other != name}
            overrides.at_default.add(name)
    for name, wanted in settings_of(variant).items():
        if wanted is ... and name in parameters and parameters[name].default is None and name not in overrides.applied:
            inputs = _with_tensor(model, _by_name(model, inputs), name)
            added.append(name)
    return model, inputs, added


def named_call(model: Any, name: str, function: Callable[..., Any]) -> Any:
    """Return a function of the model and the example's inputs as a method of that model."""
    root = getattr(model, "__self__", model)
    method = functools.wraps(function)(lambda _, *args, **kwargs: _as_tensors(function(root, *args, **kwargs)))
    method.__name__ = f"_recipe_call_{name}"
    vars(root)[method.__name__] = MethodType(method, root)
    return vars(root)[method.__name__]


def _as_tensors(result: Any) -> Any:
    """Return lists of whole numbers, such as decoded tags, as tensors, since only those are compared."""
    if type(result) is not list or not result:
        return result
    if all(type(each) is int for each in result):
        return torch.tensor(result)
    return list(map(_as_tensors, result))


def _other_value(present: Any, wanted: Any) -> Any:
    """Return a value like the present one that takes a test the other way, or Ellipsis if none is known."""
    is_count = present is None or type(present) in (int, float)
    if wanted is not ... and not (type(wanted) is bool and is_count):
        return ... if wanted == present else wanted
    if type(present) is bool:
        return not present
    if not is_count:
        return ...
    if wanted is False or (type(present) is float and present):
        return type(present)(0) if present else ...
    if type(present) is float:
        return 0.25
    return 1 if present == _FEW else _FEW


def _parameters(entry: Any) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(entry.forward if isinstance(entry, nn.Module) else entry).parameters
    return {name: each for name, each in parameters.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def _by_name(entry: Any, inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    return dict(zip(_parameters(entry), inputs if type(inputs) in (tuple, list) else (inputs,), strict=False))


def _required_arguments(method: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Return a method's required arguments: the example's, by name or else in order, and then small counts."""
    required = [name for name, each in _parameters(method).items() if each.default is each.empty]
    spare = [value for name, value in given.items() if name not in required]
    return {name: given[name] if name in given else spare.pop(0) if spare else _FEW for name in required}


def _with_tensor(entry: Any, inputs: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the inputs with the first tensor for an optional argument that the model takes."""
    first = next(iter(values.tensors(inputs)), torch.zeros(1))
    real, pixels = _mask(first.shape[:2]), _mask(first.shape[:-1])
    masks, copy = [real, real.long(), pixels], first.clone()
    candidates = [*masks, copy] if name.endswith("mask") else [copy, *masks]  # a copy may fit, and hide nothing
    for candidate in (*candidates, torch.zeros(first.shape[:1], dtype=torch.long)):
        with (
            contextlib.suppress(Exception),
            torch.no_grad(),
        ):  # whatever the model raises for a tensor that does not fit
            entry(**values.replaced(inputs, torch.Tensor.clone), **{name: candidate})
            return inputs | {name: candidate}
    raise NoSuchVariantError(f"no tensor was found that fits {name}")


def _mask(shape: torch.Size) -> torch.Tensor:
    """Return a mask without the last position of the last sample, since one that hides nothing shows nothing."""
    mask = torch.ones(shape, dtype=torch.bool)
    mask.view(-1)[-1:] = mask.numel() == 1
    return mask


def _takes_the_example(root: nn.Module, name: str, given: Mapping[str, Any]) -> bool:
    """Return True for a method of the project whose required arguments the example has, under the same names."""
    if not _own_method(root, name):
        return False
    required = {name for name, each in _parameters(getattr(root, name)).items() if each.default is each.empty}
    return bool(required) and required <= given.keys()


def _own_method(root: nn.Module, name: str) -> Callable[..., Any] | None:
    method = inspect.unwrap(getattr(type(root), name, None) or print)
    return method if inspect.isfunction(method) and is_own(method.__code__.co_filename) else None


def _calls_the_model(root: nn.Module, name: str, seen: frozenset[str] = frozenset()) -> bool:
    """Return True if a method of the project calls the model or a layer. One that saves or loads is never run."""
    method = _own_method(root, name)
    if name in seen or not method:
        return False
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))))
    for called in (node.func for node in nodes if isinstance(node, ast.Call)):
        path = ast.unparse(called).partition("[")[0].removesuffix(".forward").split(".")
        if path[0] != "self":
            continue
        if isinstance(functools.reduce(lambda holder, part: getattr(holder, part, None), path[1:], root), nn.Module):  # type: ignore[arg-type, return-value]
            return True
        if len(path) == 2 and _calls_the_model(root, path[1], seen | {name}):
            return True
    return False

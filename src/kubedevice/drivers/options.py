"""From `--driver-option KEY=VALUE` to the arguments of a driver's constructor."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from kubedevice.model.problems import InputError, did_you_mean

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_CONVERSIONS: dict[str, tuple[Callable[[str], object], str]] = {
    "int": (int, "a whole number"),
    "float": (float, "a number"),
    "bool": (lambda text: _BOOLEANS[text.lower()], "true or false"),
}
_OPTIONAL = re.compile(r"^(?:typing\.)?Optional\[(\w+)\]$|^(\w+) ?\| ?None$|^None ?\| ?(\w+)$")


def parse_options(pairs: Iterable[str]) -> dict[str, str]:
    """Splits each KEY=VALUE. Raises InputError."""
    options = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise InputError(f"--driver-option {pair!r} is not of the form KEY=VALUE")
        options[key] = value
    return options


def options_for(driver_class: type, options: Mapping[str, str]) -> dict[str, str]:
    """Keeps the options that the constructor takes."""
    takes_any = any(each.kind is each.VAR_KEYWORD for each in inspect.signature(driver_class).parameters.values())
    parameters = _named_parameters(driver_class)
    return {key: value for key, value in options.items() if takes_any or key.replace("-", "_") in parameters}


def unknown_option(classes: Sequence[type], options: Mapping[str, str]) -> str:
    """Complains of the first option that none of the constructors takes. Empty if there is none."""
    taken = {key for each in classes for key in options_for(each, options)}
    named = list(dict.fromkeys(name for each in classes for name in _named_parameters(each)))
    known = f"its options are {', '.join(named)}" if named else "it takes none"
    for key in (each for each in options if each not in taken):
        return f"has no option {key!r}: {known}{did_you_mean(key.replace('-', '_'), named)}"
    return ""


def _named_parameters(cls: type) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(cls).parameters.values()
    return {each.name: each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}


def constructor_arguments(driver_class: type, options: Mapping[str, str]) -> dict[str, object]:
    """Converts options to the types of the constructor's parameters.

    Raises ValueError for an option that is unknown, missing or of the wrong type.
    """
    if problem := unknown_option([driver_class], options):
        raise ValueError(problem)
    named = _named_parameters(driver_class)
    arguments: dict[str, object] = {}
    for key, value in options.items():
        name = key.replace("-", "_")
        arguments[name] = _converted(key, value, named[name]) if name in named else value
    for name, parameter in named.items():
        if name not in arguments and parameter.default is parameter.empty:
            raise ValueError(f"needs --driver-option {name}=VALUE")
    return arguments


def _converted(key: str, value: str, parameter: inspect.Parameter) -> object:
    """Annotations are read as text, since they may be strings that cannot be evaluated."""
    annotation = type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation
    written = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    conversion = _CONVERSIONS.get(_OPTIONAL.sub(r"\1\2\3", written))
    if conversion is None:
        return value
    convert, expected = conversion
    try:
        return convert(value)
    except (KeyError, ValueError):
        raise ValueError(f"needs {expected} for the option {key}, not {value!r}") from None

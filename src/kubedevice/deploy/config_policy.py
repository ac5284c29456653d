"""The ValidatingAdmissionPolicy that refuses a config which does not fit a driver's `config_type`.

It follows `sdk.state.config`, and must take whatever that takes. So where CEL cannot tell, it lets the config pass.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

from msgspec import inspect as types

from kubedevice.cel import NEW_CONFIGS
from kubedevice.deploy.config_values import any_of, is_class, literal
from kubedevice.deploy.needs import Warn
from kubedevice.deploy.rbac import admission_objects, resource_rule
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.meta import Json
from kubedevice.sdk.state.config import CUSTOMARY_KEYS, alternatives, camel, fields_by_key, shape_of
from kubedevice.system.text import printable


def config_policy_objects(driver: str, config_type: type, labels: Json, warn: Warn) -> list[Json]:
    """The policy and its binding. It warns of what they leave unchecked."""
    rules = _Rules(f"invalid {config_type.__name__} for {driver}")
    rules.add_class(shape_of(config_type), _Place("config", "", (_Loop("variables.configs", "config"),)))
    if rules.unchecked:
        warn(
            f"the admission policy for the configs of {driver} cannot check {'; '.join(rules.unchecked)}. "
            "The driver still does, and so does `kubedevice lint --driver`"
        )
    ours = f"variables.entries.filter(each, has(each.opaque) && each.opaque.driver == {literal(driver)})"
    spec = {
        # The driver checks again, so an evaluation that runs out of the server's budget should stop nobody.
        "failurePolicy": "Ignore",
        "matchConstraints": {
            "resourceRules": [
                # Only in a class can a config change.
                resource_rule(RESOURCE_GROUP, "resourceclaims", "CREATE"),
                resource_rule(RESOURCE_GROUP, "resourceclaimtemplates", "CREATE"),
                resource_rule(RESOURCE_GROUP, "deviceclasses", "CREATE", "UPDATE"),
            ]
        },
        "variables": [
            {"name": "entries", "expression": NEW_CONFIGS},
            {"name": "configs", "expression": f"{ours}.map(each, each.opaque.parameters)"},
        ],
        "validations": rules.validations,
    }
    # No account's policy has a dot in its name.
    return admission_objects(f"kubedevice-{driver.lower().replace('.', '-')}.config", labels, spec)


class _Loop(NamedTuple):
    source: str
    variable: str


class _Place(NamedTuple):
    """Where values of one type are in the configs."""

    value: str
    """The expression for one of them."""
    name: str
    steps: tuple[_Loop | str, ...]
    """The way there: loops, and conditions under which there is nothing to check."""
    classes: tuple[type, ...] = ()
    """Those that it is inside."""

    def unless(self, condition: str) -> "_Place":
        return self._replace(steps=(*self.steps, condition))

    def at(self, key: str, name: str) -> "_Place":
        return self._replace(value=f"{self.value}[{key}]", name=name)

    def each(self, source: str, prefix: str) -> "_Place":
        """The items of a list, or the keys of a map."""
        variable = f"{prefix}{sum(isinstance(each, _Loop) for each in self.steps)}"
        return self._replace(value=variable, steps=(*self.steps, _Loop(source, variable)))

    def field(self, key: str) -> str:
        return f"{self.name}.{key}" if self.name else key

    def everywhere(self, test: str) -> str:
        for step in reversed(self.steps):
            test = f"{step.source}.all({step.variable}, {test})" if isinstance(step, _Loop) else f"{step} || {test}"
        return test

    def joined(self, text: str) -> str:
        """An expression for that text from each of the values, put together."""
        for step in reversed(self.steps):
            is_loop = isinstance(step, _Loop)
            text = f"{step[0]}.map({step[1]}, {text}).join('')" if is_loop else f"{step} ? '' : {text}"
        return text


class _Rules:
    """Walks a type, and makes a validation for each thing that can be wrong, so that its message names the field."""

    def __init__(self, title: str) -> None:
        self._title = title
        self.validations: list[Json] = []
        self.unchecked: dict[str, None] = {}

    def _message(self, text: str) -> str:
        return printable(f"{self._title}: {text}").replace("\n", "\\n")

    def _require(self, place: _Place, test: str, complaint: str, **more: str) -> None:
        validation = {"expression": place.everywhere(test), "message": self._message(complaint).strip()}
        self.validations.append(validation | more)

    def add_value(self, shape: Any, place: _Place) -> None:
        members, value = alternatives(shape), place.value
        test = any_of(members, value)
        self.unchecked |= dict.fromkeys(each.format(place.name) for each in test.unchecked)
        if test.expression == "true":
            return
        self._require(place, test.expression, f"{place.name} must be {test.words}")
        if classes := list(filter(is_class, members)):
            self._add_classes(classes, place.unless(f"type({value}) != map"))
        for each in members:
            if isinstance(each, types.CollectionType):
                items = place.unless(f"type({value}) != list").each(value, "item")
                self.add_value(each.item_type, items._replace(name=f"{place.name}[*]"))
            elif isinstance(each, types.TupleType):
                whole = place.unless(f"type({value}) != list || size({value}) != {len(each.item_types)}")
                for index, item in enumerate(each.item_types):
                    self.add_value(item, whole.at(str(index), f"{place.name}[{index}]"))
            elif hasattr(each, "value_type"):
                keys = place.unless(f"type({value}) != map").each(value, "key")
                if each.key_type != types.StrType():
                    self.add_value(each.key_type, keys._replace(name=f"each key of {place.name}"))
                self.add_value(each.value_type, keys._replace(value=value).at(keys.value, f"{place.name}[*]"))

    def _add_classes(self, classes: list[Any], place: _Place) -> None:
        """Several are msgspec's tagged union."""
        if len(classes) == 1:
            self.add_class(classes[0], place)
            return
        self._add_tag(classes, place)
        key = literal(classes[0].tag_field)
        for each in classes:
            self.add_class(
                each, place.unless(f"!({key} in {place.value}) || {place.value}[{key}] != {literal(each.tag)}")
            )

    def _add_tag(self, classes: list[Any], place: _Place) -> None:
        name, value = classes[0].tag_field, place.value
        test = any_of([types.LiteralType(tuple(each.tag for each in classes))], f"{value}[{literal(name)}]")
        presence = f"{literal(name)} in {value} &&" if len(classes) > 1 else f"!({literal(name)} in {value}) ||"
        self._require(place, f"{presence} {test.expression}", f"{place.field(name)} must be {test.words}")

    def add_class(self, shape: Any, place: _Place) -> None:
        if shape.cls in place.classes or not is_class(shape):
            self.unchecked[f"the fields of {place.name or shape.cls.__name__}"] = None
            return
        if hasattr(shape.cls, "__post_init__") or hasattr(shape.cls, "__attrs_post_init__"):
            self.unchecked[f"{shape.cls.__name__}.__post_init__"] = None
        place = place._replace(classes=(*place.classes, shape.cls))
        fields = fields_by_key(shape)
        tag = getattr(shape, "tag_field", None)
        self._add_keys(place, [*fields, *([tag] if tag else []), *(() if place.name else CUSTOMARY_KEYS)], shape)
        if tag:
            self._add_tag([shape], place)
        for field in shape.fields:
            self._add_field(field, [key for key, each in fields.items() if each is field], place)

    def _add_keys(self, place: _Place, known: list[str], shape: Any) -> None:
        keys = place.each(place.value, "key")
        is_known = f"{keys.value} in {literal(list(dict.fromkeys(known)))}"
        where = f"{place.name}: " if place.name else ""
        hint = f"; the keys are {', '.join(camel(each.encode_name) for each in shape.fields) or 'none'}"
        unknown = keys.joined(f"{is_known} ? '' : ' \"' + {keys.value} + '\"'")
        named = f"{literal(self._message(f'{where}unknown key'))} + {unknown} + {literal(hint)}"
        self._require(keys, is_known, f"{where}unknown key{hint}", messageExpression=named)

    def _add_field(self, field: types.Field, keys: list[str], place: _Place) -> None:
        name, value = place.field(camel(field.encode_name)), place.value

        def is_set(key: str) -> str:
            # To the driver, null leaves a field that has a default unset.
            return f"{key} in {value}" + f" && {value}[{key}] != null" * (not field.required)

        if field.required and keys:
            self._require(place, " || ".join(is_set(literal(each)) for each in keys), f"{name} is required")
        for pair in combinations(keys, 2):
            both = " && ".join(is_set(literal(each)) for each in pair)
            self._require(place, f"!({both})", f"{name} is given in two spellings")
        for key, found in _spellings(keys, place):
            self.add_value(field.type, found.unless(f"!({is_set(key)})").at(key, name))


def _spellings(keys: list[str], place: _Place) -> Iterator[tuple[str, _Place]]:
    """One expression for a field's key. A validation for each spelling would double them at each level."""
    if len(keys) == 1:
        yield literal(keys[0]), place
    elif keys:
        loop = place.each(literal(keys), "key")
        yield loop.value, loop._replace(value=place.value)

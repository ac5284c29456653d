"""Writes YAML that kubectl and other readers take for the same values."""

import yaml

from kubedevice.manifests.yaml_documents import needs_quotes


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    if "\n" in text and text.replace("\n", "").isprintable():
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="|")
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"' if needs_quotes(text) else None)


_Dumper.add_representer(str, _represent_string)


def dump_yaml(value: object, *, ascii_only: bool = False) -> str:
    """Writes one YAML document, with keys in the order given. `ascii_only` writes other characters as escapes."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=not ascii_only, width=1 << 20)

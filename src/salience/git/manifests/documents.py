"""Load untrusted TOML and XML, and read values from it. One of the wrong type is absent."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


def get_value[T: (dict[str, Any], list[Any], str)](
    document: object, expected_type: type[T], *keys: str
) -> T:
    """Return the value at `keys` in `document`, or an empty `expected_type` if it is not one."""
    return TypedReader().get_value(document, expected_type, *keys)


class TypedReader:
    """Reads nested values of an expected type, and records whether any had another type."""

    def __init__(self) -> None:
        self.is_valid = True

    def get_value[T: (dict[str, Any], list[Any], str)](
        self, value: object, expected_type: type[T], *keys: str
    ) -> T:
        """Return the item at `keys` in `value`, or an empty `expected_type` if it is not one."""
        for key in keys:
            value = self.get_value(value, dict).get(key)
        if isinstance(value, expected_type):
            return value
        if value:
            self.is_valid = False
        return expected_type()


def find_first_group(pattern: str, text: str) -> str:
    """Return the first group of the first multi-line match of `pattern` in `text`, or ""."""
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else ""


def load_toml(text: str) -> dict[str, Any]:
    """Parse `text` as TOML."""
    import tomllib

    return tomllib.loads(text)


def load_xml(text: str) -> Element:
    """Parse `text` under a synthetic root element, and strip the namespaces from all tags."""
    from xml.etree import ElementTree

    # Without the prolog no entity can be declared, so none is expanded. Maven accepts HTML
    # entities such as &oslash;, so undeclared ones are kept as text.
    body = re.sub(r"<\?xml\s[^<>]*>|<!DOCTYPE[^<>]*>", "", text)
    body = re.sub(r"&(?!#|(?:amp|lt|gt|quot|apos);)", "&amp;", body)
    root = ElementTree.fromstring(f"<root>{body}</root>")
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root

"""Convert typed records to and from the text attributes that stable DOT and networkx graphs hold."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar, get_origin

import msgspec

_Record = TypeVar("_Record", bound=msgspec.Struct)
_fields = cache(msgspec.structs.fields)


def to_texts(record: msgspec.Struct) -> dict[str, str]:
    """Return the fields that are not at their defaults, as text under their stored names."""
    values = ((field, getattr(record, field.name)) for field in _fields(type(record)))
    return {field.encode_name: _text(value) for field, value in values if value != field.default}


def from_texts(texts: Mapping[str, Any], kind: type[_Record]) -> _Record:
    """Return the record that `to_texts` wrote. Raise ValueError for a damaged value."""
    given = (field for field in _fields(kind) if field.encode_name in texts)
    try:
        return kind(**{field.name: _value(str(texts[field.encode_name]), field.type) for field in given})
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def _text(value: Any) -> str:
    if isinstance(value, msgspec.Struct):
        return msgspec.json.encode(value).decode()
    return ", ".join(value) if isinstance(value, tuple) else str(value)


def _value(text: str, kind: Any) -> Any:
    if kind is str:
        return text
    if kind is bool:
        return text == "True"
    if get_origin(kind) is tuple:
        return tuple(filter(None, text.split(", ")))
    return msgspec.json.decode(text, type=kind)

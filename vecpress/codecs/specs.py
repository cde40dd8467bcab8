"""Spec strings, `name` or `name:key=value,...`, and parsers for their values."""

import math
from collections.abc import Callable

from vecpress.errors import InputError

MAX_SPEC_LENGTH = 1000


def parse_spec(spec: str) -> tuple[str, dict[str, str]]:
    """The codec's name and its options. Names and keys may have any letter case."""
    if not isinstance(spec, str):
        raise InputError(f"a codec is a Codec or a spec string such as 'int4', not {type(spec).__name__}")
    if len(spec) > MAX_SPEC_LENGTH:
        raise InputError(f"a codec spec has at most {MAX_SPEC_LENGTH} characters")
    name, _, rest = spec.partition(":")
    options: dict[str, str] = {}
    for item in filter(str.strip, rest.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        if not key or not value:
            raise InputError(f"{item!r} in the codec spec {spec!r} is not key=value")
        if key.lower() in options:
            raise InputError(f"the codec spec {spec!r} gives {key} twice")
        options[key.lower()] = value
    return name.strip().lower(), options


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"use {' or '.join(choices)}")
        return text.lower()

    return parse


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        number = int(text, 16 if text.lower().startswith("0x") else 10)
        if not low <= number <= high:
            raise ValueError(f"use a whole number from {low} to {high}")
        return number

    return parse


def number(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        value = float(text)
        if not low <= value <= high:
            raise ValueError(f"use a number from {low:g} to {high:g}")
        return int(value) if value == math.floor(value) else value

    return parse


seed = whole_number(0, 2**64 - 1)

"""Turns a chat into the one text that a CLI takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from . import _native

Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True)
class Message:
    """One turn. A dict with these two keys does as well."""

    role: Role
    content: str = field(repr=False)


Chat = Iterable[Message | Mapping[str, str]]


@dataclass(frozen=True)
class Transcript:
    """What the model is sent."""

    system: str
    prompt: str


def flatten(messages: Chat) -> Transcript:
    """Labels each turn, quotes lines that look like labels, and normalises to NFC."""
    return Transcript(*_native.flatten(_pairs(messages)))


def _pairs(messages: Chat) -> list[tuple[str, str]]:
    pairs = []
    for index, message in enumerate(messages):
        match message:
            case Message(role=str(role), content=str(content)):
                pairs.append((str(role), content))
            case {"role": str(name), "content": str(content)} if len(message) == 2:
                pairs.append((name, content))
            case _:
                raise TypeError(f"message {index} needs a role and a str content, and nothing else")
    return pairs

"""Counts tokens with tiktoken, where it is installed and knows the model."""

import asyncio
import threading
from concurrent.futures import Future
from typing import Any

# tiktoken downloads a vocabulary on first use, with no time limit.
PATIENCE_S = 5.0

_encodings: dict[str, Future[Any]] = {}


def _load(model: str, loaded: Future[Any]) -> None:
    try:
        import tiktoken

        loaded.set_result(tiktoken.encoding_for_model(model.rpartition("/")[2]))
    except (ImportError, KeyError, OSError, ValueError):
        loaded.set_result(None)


async def count(text: str, model: str) -> int | None:
    """None if the count would not be exact."""
    if model not in _encodings:
        loaded = _encodings[model] = Future()
        loaded.set_running_or_notify_cancel()
        threading.Thread(target=_load, args=(model, loaded), daemon=True).start()
        await asyncio.wait([asyncio.wrap_future(loaded)], timeout=PATIENCE_S)
    encoding = _encodings[model].result() if _encodings[model].done() else None
    return (
        None if encoding is None else len(await asyncio.to_thread(encoding.encode_ordinary, text))
    )

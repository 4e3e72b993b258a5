"""Puts a note in place of whatever the model cannot be shown. An image stays in an agent's history for good."""

import json
from typing import Any

from served.errors import RequestError
from served.records import Json
from served.wire.api import Api, Repaired
from served.wire.body import as_object, as_text

_MODALITIES = {
    "vision": ("image", "image_url", "input_image"),
    "audio": ("input_audio",),
    "video": ("input_video", "video_url"),
}
_MODALITY_OF = {kind: modality for modality, kinds in _MODALITIES.items() for kind in kinds}
_NOUNS = {"vision": "an image", "audio": "audio", "video": "a video"}


def replace_unseen(api: Api, repaired: Repaired, modalities: tuple[str, ...]) -> None:
    key = api.prompt_keys[0]

    def fitted(holder: Any, place: str, depth: int) -> Any:
        """The same object, unless something in it had to go."""
        for field in ("content", "output") if isinstance(holder, dict) and depth < 2 else ():
            if isinstance(parts := holder.get(field), list):
                mended = [fitted(shown(part, place), place, depth + 1) for part in parts]
                holder = holder if all(a is b for a, b in zip(parts, mended, strict=True)) else holder | {field: mended}
        return holder

    def shown(part: Any, place: str) -> Any:
        kind = as_text(as_object(part).get("type"))
        if kind in api.part_types:
            return part
        if (text := _text_of(part)) is not None:
            repaired.repairs.append(f"{place}: sent a part of type {kind[:40] or 'none'} as text")
            return {"type": api.text_type, "text": text}
        modality = _MODALITY_OF.get(kind)
        if modality in modalities and api.takes_media(kind):
            if not _is_address(as_object(part), kind):
                return part
            if place == last:  # with a projector loaded, the engine would fetch it
                raise RequestError(400, "Media must be inline (base64). served does not fetch addresses or read files.")
        what = _NOUNS.get(modality or "", f"an attachment of type {kind[:40]}")
        repaired.not_shown.append(f"{place}: {what}")
        repaired.repairs.append(f"{place}: put a note in place of what the model cannot see")
        return {"type": api.text_type, "text": f"[Here was {what}, which you cannot see or hear. Work without it.]"}

    if api.part_types and isinstance(messages := repaired.body.get(key), list):
        last = f"{key}[{len(messages) - 1}]"
        repaired.body = repaired.body | {key: [fitted(each, f"{key}[{n}]", 0) for n, each in enumerate(messages)]}


def _text_of(part: Any) -> str | None:
    if as_text(as_object(part).get("type")).endswith(("_tool_use", "_tool_result", "search_result")):
        return json.dumps(part, ensure_ascii=False)
    source = as_object(as_object(part).get("source"))
    given = (
        part,
        as_object(part).get("text"),
        as_object(part).get("refusal"),
        source.get("type") == "text" and source.get("data"),
    )
    return next((text for text in given if isinstance(text, str)), None)


def _is_address(part: Json, kind: str) -> bool:
    """Or a file's id, or anything else that is not the data itself."""
    holder = part.get(kind) or part.get("image_url") or part.get("source")
    given = [holder] if isinstance(holder, str) else [as_object(holder).get(key) for key in ("url", "data")]
    return not any(map(as_text, given)) or any(as_text(each).startswith(("http", "file:")) for each in given)

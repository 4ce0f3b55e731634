"""Splitting a long text into passages that fit an embedding model's token limit."""

# Sizes are in UTF-8 bytes, which predict token counts across scripts much better than characters
# do. The limit is about 160 tokens of English, or 230 of code or Chinese.
MAX_PASSAGE_BYTES = 700

PASSAGE_BREAK = "\n\u2029"
"""Separates texts that are embedded independently, such as the indexed fields of a document."""
_MAX_PASSAGE_BREAKS = 32  # any further ones are ordinary whitespace, which bounds the vector count

# Groups of separators at which a passage may end, in order of preference.
_SEPARATOR_GROUPS = (
    (b"\n\n",),
    (b"\n",),
    tuple(separator.encode() for separator in (". ", "? ", "! ", "。", "？", "！", "। ", "؟ ")),
    tuple(separator.encode() for separator in (" ", "\t", "，", "、")),
)


def split_passages(text: str) -> list[str]:
    """Split `text` into passages of similar size, at paragraph or sentence ends where possible.

    The result is never empty, and only whitespace is dropped.
    """
    sections = text.split(PASSAGE_BREAK, _MAX_PASSAGE_BREAKS)
    if len(sections) == 1:
        return _split_by_size(text)
    return [passage for part in sections if part.strip() for passage in _split_by_size(part)] or [
        text
    ]


def _split_by_size(text: str) -> list[str]:
    data = text.encode(errors="replace")
    if len(data) <= MAX_PASSAGE_BYTES:
        return [text]
    passages = []
    start = 0
    while start < len(data):
        end = _find_passage_end(data, start)
        passages.append(data[start:end].decode().strip())
        start = end
    return [passage for passage in passages if passage] or [text]


def _find_passage_end(data: bytes, start: int) -> int:
    remaining_bytes = len(data) - start
    if remaining_bytes <= MAX_PASSAGE_BYTES:
        return len(data)
    # Reserve a third for the last passage: one of only a few words would match too easily.
    end = start + min(MAX_PASSAGE_BYTES, remaining_bytes * 2 // 3)
    min_end = (start + end) // 2
    for separators in _SEPARATOR_GROUPS:
        boundaries = [
            offset + len(separator)
            for separator in separators
            if (offset := data.rfind(separator, min_end, end)) >= 0
        ]
        if boundaries:
            return max(boundaries)
    while data[end] & 0xC0 == 0x80:  # a UTF-8 continuation byte
        end -= 1
    return end

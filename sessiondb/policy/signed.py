"""Tells the fields that a model's provider signed or encrypted, and must get back intact, from others of that name."""

import re
from collections.abc import Sequence
from typing import Any

SIGNATURE, ENCRYPTED = "signature", "encrypted_content"

# Each key, with the name in `keep` that stands for it. Those in camel case are pi's, and `protected_data` is
# Microsoft Agent Framework's.
_NAMES = {
    **dict.fromkeys((SIGNATURE, "thought_signature", "thoughtSignature"), SIGNATURE),
    **dict.fromkeys(("thinkingSignature", "textSignature", "protected_data"), SIGNATURE),
    **dict.fromkeys((ENCRYPTED, "data"), ENCRYPTED),
}
_SIGNED_TYPE = re.compile(
    r"(?:redacted_)?thinking|reasoning(?:[._]\w+)?|thought|(?:context_)?compaction(?:_summary)?|signature_delta"
    r"|encrypted_\w+|\w+_redacted_result|web_search_result|text_reasoning"
)
# Where the frameworks put what only one provider has, in a message or in one of its parts.
_PROVIDERS_OWN = frozenset(
    ("provider_details", "provider_data", "provider_specific_fields", "extra_content", "extras", "thinking_blocks")
).union(("reasoning_content", "reasoningContent"))
_ARGUMENTS = frozenset({"input", "args", "arguments"})
_OF_A_CALL = frozenset({"name", "tool_name", "toolName", "call_id"})
_OF_A_MESSAGE = frozenset({"type", "role", "kind", "part_kind"})
_MODEL = ("assistant", "model", "ai", "AIMessageChunk")

_Field = tuple[dict[str, Any], str]  # a dict, and one of its keys


def is_kept(keep: frozenset[str], value: Any, steps: Sequence[str | int]) -> bool:
    """Whether a policy passes over the string to which `steps` lead in `value`."""
    if not steps or not isinstance(key := steps[-1], str):
        return False
    if key in keep and key not in (SIGNATURE, ENCRYPTED):
        return True
    if _NAMES.get(key) not in keep:
        return False
    fields: list[_Field] = []
    for step in steps:
        if isinstance(step, str):
            fields.append((value, step))
        value = value[step]
    if key == "data" and fields[-1][0].get("type") != "redacted_thinking":
        return False
    # These two may have whole items of OpenAI's, in JSON, with a summary that anyone can read.
    is_readable = key in ("thinkingSignature", "protected_data") and value.startswith(("{", "["))
    return not is_readable and _is_signed(fields)


def _is_signed(fields: list[_Field]) -> bool:
    *around, (block, _) = fields
    if any(key in _ARGUMENTS and not _OF_A_CALL.isdisjoint(holder) for holder, key in around):
        return False
    if _SIGNED_TYPE.fullmatch(str(block.get("type", block.get("part_kind")))):
        return True
    if any(key in _PROVIDERS_OWN and not _OF_A_MESSAGE.isdisjoint(holder) for holder, key in around):
        return True
    match [key for _, key in around]:
        case [*_, "content" | "compacted_content" | "function_response", "parts"] | [*_, "parts", "inline_data"]:
            return True  # ADK's
        case [*_, "content"]:
            message = around[-1][0]
            return message.get("role", message.get("type")) in _MODEL
    return False

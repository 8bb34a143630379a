"""The items of OpenAI's Responses API."""

from sessiondb.messages import shapes
from sessiondb.messages.parts import Said
from sessiondb.messages.view import View


class OpenAIAgentsView(View):
    """A prompt is a plain role and content, so only an answer, or an encrypted item, tells whose the session is."""

    @classmethod
    def recognises(cls, value: object, kind: str) -> bool:
        match value:
            case {"type": "message", "role": "assistant", "id": _, "status": _} | {"__enc__": _}:
                return True
            case {"type": "function_call", "call_id": _, "arguments": _} | {"type": "reasoning", "id": _, "summary": _}:
                return True
        return False

    @classmethod
    def read(cls, value: object, kind: str = "message") -> Said:
        return shapes.read(value) or super().read(value)

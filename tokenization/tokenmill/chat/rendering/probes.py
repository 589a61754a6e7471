"""The small conversations from which a template's habits are learned."""

from tokenmill.chat.conversation import Message

CALL_ID = "abcde1234"
RULES: Message = {"role": "system", "content": "RULES"}
QUESTION: Message = {"role": "user", "content": "QUESTION"}
ANSWER: Message = {"role": "assistant", "content": "ANSWER"}
CALL: Message = {
    "role": "assistant",
    "content": "",
    "tool_calls": [
        {"type": "function", "id": CALL_ID, "function": {"name": "FUNCTION", "arguments": {"a": "ARGUMENT"}}}
    ],
}
RESULT: Message = {"role": "tool", "name": "FUNCTION", "tool_call_id": CALL_ID, "content": "RESULT"}
_PARAMETERS = {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}, "required": ["a"]}
TOOL = {"type": "function", "function": {"name": "tool", "description": "A tool.", "parameters": _PARAMETERS}}

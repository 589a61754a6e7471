"""Tools, the calls to them, and which result answers which call."""

from itertools import groupby
from typing import Any

from tokenmill.chat import Refused
from tokenmill.chat.conversation import Conversation, Message
from tokenmill.chat.reading.values import listed, loaded, plain

_ARGUMENT_KEYS = ("arguments", "parameters", "input", "args")
_ID_KEYS = ("tool_call_id", "call_id", "id")
_CALL_KEYS = ("id", "call_id", "index")


def read_calls(message: Message, number: int) -> None:
    """Put a message's calls, of any form, into its `tool_calls`."""
    calls = listed(message.pop("tool_calls", None) or [], f"the calls of message {number}")
    if older := message.pop("function_call", None):
        calls.append(older)
    if calls:
        message["tool_calls"] = [_read_call(call, number) for call in calls]


def _read_call(call: Any, number: int) -> dict[str, Any]:
    if isinstance(call, dict) and "function" not in call:
        outer = {key: value for key, value in call.items() if key in _CALL_KEYS}
        function = {key: value for key, value in call.items() if key not in (*_CALL_KEYS, "type")}
        call = {"type": "function", **outer, "function": function}
    if not isinstance(call, dict) or not _has_name(call["function"]):
        raise Refused(f"a call in message {number} names no function")
    rest = {key: value for key, value in call["function"].items() if key not in _ARGUMENT_KEYS[1:]}
    return call | {"function": rest | {"arguments": _read_arguments(call["function"], number)}}


def _read_arguments(function: dict[str, Any], number: int) -> Any:
    given = [function[key] for key in _ARGUMENT_KEYS if function.get(key)]
    if len(given) > 1:
        raise Refused(f"a call in message {number} has arguments under two names")
    if not any(key in function for key in _ARGUMENT_KEYS) and any(function[key] for key in function.keys() - {"name"}):
        raise Refused(
            f"a call in message {number} has keys that are not known, and none of {', '.join(_ARGUMENT_KEYS)}"
        )
    return plain(loaded(given[0], f"the arguments in message {number}")) if given else {}


def read_tool(tool: Any) -> Any:
    """A tool as templates expect it, so a function's bare schema gets its wrapper."""
    tool = plain(loaded(tool, "its tools"))
    if not _has_name(tool) or "function" in tool or tool.get("type", "function") != "function":
        return tool
    function = {"parameters" if key == "input_schema" else key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}


def _has_name(function: Any) -> bool:
    return isinstance(function, dict) and isinstance(function.get("name"), str)


def with_results_in_order(conversation: Conversation) -> Conversation:
    """The results in the order of their calls, which is all that ties them together where no ids are printed."""
    messages: list[Message] = []
    calls: list[dict[str, Any]] = []
    for role, run in groupby(conversation.messages, key=lambda message: message["role"]):
        said = list(run)
        messages += _in_order(said, calls) if role == "tool" and len(calls) > 1 else said
        calls = [call for message in said for call in message.get("tool_calls", ())]
    return conversation._replace(messages=messages)


def _in_order(results: list[Message], calls: list[dict[str, Any]]) -> list[Message]:
    """The results in their calls' order, by ids or else by functions' names. If neither tells, it is the record's."""
    by_id = (list(map(_id_of, calls)), list(map(_id_of, results)))
    by_name = ([call["function"]["name"] for call in calls], [one.get("name") for one in results])
    for asked, answered in (by_id, by_name):
        are_distinct = all(asked.count(key) == 1 for key in asked)
        if not are_distinct or None in asked or not any(key in asked for key in answered):
            continue
        unclaimed = (key for key in asked if key not in answered)
        keys = [next(unclaimed, None) if key is None else key for key in answered]
        wanted = asked[: len(results)]
        if len(wanted) < len(results) or not all(key in keys for key in wanted):
            raise Refused("its results don't answer its calls one by one, and the chat template prints no ids")
        return [results[keys.index(key)] for key in wanted]
    return results


def _id_of(call_or_result: dict[str, Any]) -> Any:
    return next((call_or_result[key] for key in _ID_KEYS if call_or_result.get(key) is not None), None)

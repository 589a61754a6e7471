"""Records that have a prompt: alone, with a completion, or with a chosen and a rejected one."""

from itertools import takewhile
from typing import Any

from tokenmill.chat import Refused
from tokenmill.chat.conversation import ASSISTANT, Conversation, Message, functions_of, reasoning_of
from tokenmill.chat.reading.messages import NO_CONTEXT, Context, is_conversation, read_conversation
from tokenmill.chat.reading.values import as_list, listed


def with_history(history: Any, prompt: Any) -> list[Any]:
    """A prompt's messages after the earlier ones, which Alpaca's records have as pairs of a question and an answer."""
    earlier = listed(history, "the turns of its history") if history else []
    if not is_conversation(earlier):
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in earlier):
            raise Refused("its history is no list of questions with their answers. To ignore it, set input.history: ''")
        roles = ("user", ASSISTANT)
        earlier = [{"role": role, "content": text} for pair in earlier for role, text in zip(roles, pair, strict=True)]
    return [*earlier, *as_list(prompt, "its prompt's messages")]


def read_prompt(prompt: Any, context: Context = NO_CONTEXT) -> Conversation:
    conversation = read_conversation(prompt, context)
    if conversation.messages[-1]["role"] == ASSISTANT:
        raise Refused("its prompt ends with an answer")
    return conversation


def read_completion(prompt: Any, completion: Any, context: Context = NO_CONTEXT) -> Conversation:
    """The conversation that a prompt and its completion make."""
    before = as_list(prompt, "its prompt's messages")
    messages = [*before, *as_list(completion, "its completion's messages")]
    return _checked(read_conversation(messages, context, len(before)))


def read_pair(prompt: list[Any], chosen: Any, rejected: Any, context: Context) -> list[Conversation]:
    """The two conversations of a preference. Where the sides are whole ones, their prompt is what they begin with."""
    sides = [as_list(chosen, "its chosen messages"), as_list(rejected, "its rejected messages")]
    repeats_prompt = sides[0][:1] == prompt[:1] and len(sides[0]) > len(prompt)
    if prompt and not repeats_prompt and read_conversation(sides[0][:1]).answer_indices:
        return [read_completion(prompt, side, context) for side in sides]
    first, second = wholes = [read_conversation(side, context) for side in sides]
    pairs = zip(first.messages[:-1], second.messages[:-1], strict=False)
    shared = [one for one, _ in takewhile(lambda pair: _said(pair[0]) == _said(pair[1]), pairs)]
    asked = read_conversation(prompt).messages if prompt else []
    if not shared:
        raise Refused(
            "it has no prompt, and its sides don't begin with the same message. "
            "If they are whole texts, set no tokenizer.chat_template, or make messages of them in input.map"
        )
    for one in asked:
        if not any(one["content"].strip() in own["content"] for own in shared):
            raise Refused(
                f"its sides are whole conversations, and lack a {one['role']} message of its prompt or history. "
                "To go by the sides alone, leave out input.prompt"
            )
    return [_checked(whole._replace(prompt_size=len(shared))) for whole in wholes]


def _said(message: Message) -> tuple[Any, ...]:
    return message["role"], message["content"], reasoning_of(message), functions_of(message)


def _checked(conversation: Conversation) -> Conversation:
    if conversation.prompt_size not in conversation.answer_indices:
        raise Refused("its completion does not begin with a message of the assistant")
    return conversation

"""Coding agents' histories, in each way of writing a call."""

import json

STYLES = ("native", "fenced", "function")
OPENING = [{"role": "system", "content": "You fix bugs."}, {"role": "user", "content": "Fix the total in the till."}]
FILLER = "the quick brown fox jumps over the lazy dog\n" * 30


def output(n):
    return f"{FILLER}src/till/part_{n}.py calls add_up_{n}\nValueError: price {n} is below zero\n{FILLER}"


def turn(n, style="native", *, said="Let me look at the next part.", command=None, result=None):
    command, result = command or f"cat notes/step_{n}.txt", output(n) if result is None else result
    if style == "native":
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{n}", "type": "function", "function": function}
        reply = {"role": "assistant", "content": said, "tool_calls": [call]}
        return [reply, {"role": "tool", "tool_call_id": f"call_{n}", "content": result}]
    if style == "fenced":
        call, result = f"```bash\n{command}\n```", f"<returncode>0</returncode>\n<output>\n{result}</output>"
    else:
        call = f"<function=bash>\n<parameter=command>{command}</parameter>\n</function>"
        result = f"OBSERVATION:\n{result}"
    return [{"role": "assistant", "content": f"{said}\n\n{call}"}, {"role": "user", "content": result}]


def history(turns, style="native", *, first=()):
    """`first` comes right after the task, where a long history folds it."""
    return [*OPENING, *first, *(message for n in range(turns) for message in turn(n, style))]


def requests_of(messages):
    return [messages[:n] for n, message in enumerate(messages) if message["role"] == "assistant"] + [messages]


def size(messages):
    return len(json.dumps(messages))

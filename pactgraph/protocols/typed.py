"""A result that must be an instance of a pydantic model."""

import json
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from pactgraph.message import register_result_type
from pactgraph.protocols.form import Field, Form
from pactgraph.protocols.labels import find_json
from pactgraph.protocols.reply import Reply


class ResultType:
    def __init__(self, kind: type[BaseModel]) -> None:
        self.kind, self.name = kind, register_result_type(kind)
        schema = kind.model_json_schema()
        self.instructions = f"Write your result as JSON that fits this schema: {json.dumps(schema, ensure_ascii=False)}"
        self._openings = {"object": ("{",), "array": ("[",)}.get(schema.get("type", ""), ())

    def shape(self, form: Form | None) -> Form | None:
        """The form, with room for the JSON in its result."""
        if form is None:
            return None
        roomy = Field("result", "Result", openings=self._openings)
        return Form(tuple(replace(roomy, label=f.label) if f.name == "result" else f for f in form.fields))

    def bare(self, reply: Reply) -> Reply | None:
        """The reply with its value, if it is a valid result and nothing else."""
        try:
            value = self.kind.model_validate_json(_unfenced(reply.text))
        except ValidationError:
            return None
        return replace(reply, text=value.model_dump_json(by_alias=True), value=value)

    def read(self, text: str) -> BaseModel | str:
        """The value in `text`, or what is wrong with it."""
        problem = ""
        for candidate in (*map(json.dumps, reversed(find_json(text))), _unfenced(text)):
            try:
                return self.kind.model_validate_json(candidate)
            except ValidationError as error:
                faults = (f"{'.'.join(map(str, e['loc'])) or 'it'}: {e['msg']}" for e in error.errors()[:5])
                problem = problem or f"The result does not fit its schema ({'; '.join(faults)})."
        return problem


def _unfenced(text: str) -> str:
    return text.strip().removeprefix("```json").strip("`")

"""Show the `>>>` examples of docstrings as code in the API reference."""

import re
from typing import Any

import griffe


class DocstringExamples(griffe.Extension):
    """Griffe reads doctests only under `Examples:`. Under `Example:`, Markdown would take `>>>` for a quotation."""

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)

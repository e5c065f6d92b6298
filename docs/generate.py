"""Write the tables of keys in docs/pipeline.md from the descriptions in rareselect/config/.

Run `python docs/generate.py` after you add or change a key. A line such as `<!-- keys: split -->`
asks for that section's table, which then replaces the table under it.
"""

import ast
import inspect
import json
import re
from itertools import pairwise
from pathlib import Path
from typing import get_args

from pydantic import ByteSize

from rareselect.config.base import Section
from rareselect.config.sections import Pipeline

PAGE = Path(__file__).with_name("pipeline.md")


def descriptions(section):
    """Return the string that stands under each field in the section's source."""
    body = ast.parse(inspect.getsource(section)).body[0].body
    return {
        field.target.id: " ".join(text.value.value.split())
        for field, text in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def section_at(path):
    """Return the class of a section such as `data.joins.NAME`. The empty path is the top level."""
    section = Pipeline
    for name in path.removesuffix(".NAME").split(".") if path else ():
        annotation = section.model_fields[name].annotation
        section = next(filter(is_section, (annotation, *get_args(annotation))))
    return section


def is_section(annotation):
    return isinstance(annotation, type) and issubclass(annotation, Section)


def default(field):
    if field.is_required():
        return "required"
    if isinstance(field.default, ByteSize):
        return f'`"{field.default / 10**9:g}GB"`'
    return "none" if field.default is None else f"`{json.dumps(field.default)}`"


def table(path):
    section = section_at(path)
    described = descriptions(section)
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name, field in section.model_fields.items():
        if not is_section(field.annotation):
            key = f"{path}.{name}" if path else name
            lines.append(f"| `{key}` | {default(field)} | {described[name]} |")
    return "".join(f"{line}\n" for line in lines)


def refreshed(text):
    """Return the page with every table of keys up to date."""
    marked = r"(<!-- keys: ?([\w.]*) -->\n)(?:\n(?:\|.*\n)+)?"
    return re.sub(marked, lambda found: f"{found[1]}\n{table(found[2])}", text)


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")

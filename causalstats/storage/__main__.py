"""Print the fields of a saved file as Markdown tables: ``python -m causalstats.storage``."""

from collections.abc import Iterator
from typing import Any

from causalstats.storage import KINDS, Kind
from causalstats.storage.schema import Section


def schema_tables() -> str:
    lines = ["## The schema\n"]
    for section in dict.fromkeys(section for kind in KINDS.values() for section in _sections(kind)):
        lines.append(f'### Kind `"{section}"`\n' if isinstance(section, Kind) else f"### {section.name.capitalize()}\n")
        lines += [f"The fields of *{section.base}*, and:\n"] if section.base else []
        lines += ["| Field | Type | Meaning |", "|---|---|---|"]
        for field in section.own_fields:
            lines.append(f"| `{field.name}` | {field.type}{'' if field.required else '; optional'} | {field.meaning} |")
        lines.append("")
    return "\n".join(lines)


def _sections(part: Any) -> Iterator[Section]:
    """A type's sections, with all that they contain or extend."""
    if isinstance(part, Section):
        yield from _sections(part.base)
        yield part
        for field in part.own_fields:
            yield from _sections(field.type)
    elif hasattr(part, "item"):
        yield from _sections(part.item)


if __name__ == "__main__":
    print(schema_tables())

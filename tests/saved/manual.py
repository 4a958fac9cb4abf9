"""Write the schema into docs/saving.md: python -m tests.saved.manual"""

from pathlib import Path

from causalstats.storage import KINDS, Kind
from causalstats.storage.schema import Section

MANUAL = Path(__file__).parents[2] / "docs" / "saving.md"
HEADING = "## The schema\n"


def sections(part):
    """A type's sections, with all that they contain or extend."""
    if isinstance(part, Section):
        yield from sections(part.base)
        yield part
        for field in part.own_fields:
            yield from sections(field.type)
    elif hasattr(part, "item"):
        yield from sections(part.item)


def schema_tables():
    lines = [HEADING]
    for section in dict.fromkeys(section for kind in KINDS.values() for section in sections(kind)):
        lines.append(f'### Kind `"{section}"`\n' if isinstance(section, Kind) else f"### {section.name.capitalize()}\n")
        lines += [f"The fields of *{section.base}*, and:\n"] if section.base else []
        lines += ["| Field | Type | Meaning |", "|---|---|---|"]
        for field in section.own_fields:
            lines.append(f"| `{field.name}` | {field.type}{'' if field.required else '; optional'} | {field.meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    MANUAL.write_text(MANUAL.read_text().partition(HEADING)[0] + schema_tables())

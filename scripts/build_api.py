"""Generate docs/api.md from the docstrings of the public names. `scripts/build-api` runs this.

Griffe parses the docstrings. Signatures come from the imported objects, because static analysis
does not see the constructors that Equinox generates.
"""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterator
from pathlib import Path

import griffe

import radjax

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "api.md"
HEADER = """# API reference

`scripts/build-api` generates this page from the docstrings. Edit those, not this file."""
MAX_LINE_LENGTH = 100
# The sections for the top-level names, by the package that defines each name.
SECTION_TITLES = {
    "_estimation": "Estimation",
    "_ops": "Estimation",
    "_dependence": "Estimation",
    "_classes": "Function classes",
    "_solvers": "Solver and constraints",
    "_certificates": "Certificates",
    "_models": "Certificates",
    "_training": "Training",
    "_sweeps": "Sweeps",
}
# Members of public classes that only radjax's other packages call.
INTERNAL_MEMBERS = {
    "PlainModel.predict_class_indices",
    "Sweep.format_cell_list",
    "Sweep.format_counts",
    "Sweep.format_summary",
    "Sweep.has_models",
    "TimeBlocks.find_rows",
}
ITEM_LIST_TITLES = {"parameters": "Args", "other parameters": "Keyword args"}


def group_public_objects() -> dict[str, dict[str, Callable]]:
    """Map each section's title to its objects by public path. A public module is one section."""
    sections = {title: {} for title in SECTION_TITLES.values()}
    for name in sorted(radjax.__all__, key=str.lower):
        value, path = getattr(radjax, name), f"radjax.{name}"
        if inspect.ismodule(value):
            sections[path] = {f"{path}.{child}": getattr(value, child) for child in value.__all__}
        else:
            sections[SECTION_TITLES[value.__module__.split(".")[1]]][path] = value
    return sections


def list_public_members(cls: type) -> Iterator[tuple[str, Callable | property]]:
    """Yield the documented properties of `cls`, and its methods with a `Returns:` or `Args:`.

    A member that `cls` inherits from a public class, or overrides, is listed under that class.
    """
    public_bases = [base for base in cls.__mro__[1:] if base.__name__ in radjax.__all__]
    for name in dir(cls):
        is_private = name.startswith("_") and name != "__call__"
        is_private |= f"{cls.__name__}.{name}" in INTERNAL_MEMBERS
        if is_private or any(hasattr(base, name) for base in public_bases):
            continue
        member = getattr(cls, name)
        if isinstance(member, property):
            is_inherited = any(hasattr(base, name) for base in cls.__mro__[1:])
            if member.__doc__ and not is_inherited:
                yield name, member
        elif inspect.isroutine(member) and re.search(
            r"^\s*(Args|Returns|Yields):$", member.__doc__ or "", re.MULTILINE
        ):
            yield name, member


def format_signature(path: str, value: Callable) -> str:
    """Format the signature as a code block, without `self`, private parameters or module paths."""
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [
        parameter
        for name, parameter in signature.parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    signature = signature.replace(parameters=parameters)
    if inspect.isclass(value):
        signature = signature.replace(return_annotation=signature.empty)
    text = signature.format(max_width=MAX_LINE_LENGTH - len(path), quote_annotation_strings=False)
    text = re.sub(r"\b(radjax\._[\w.]+|typing|collections\.abc)\.", "", text)
    return f"```python\n{path}{text}\n```"


def format_item(item: griffe.DocstringElement) -> str:
    """Format an argument, attribute or exception as a list item."""
    label = item.name if isinstance(item, griffe.DocstringNamedElement) else item.annotation
    return f"- `{label}`: {item.description}".replace("\n", "\n  ")


def format_docstring(text: str) -> Iterator[str]:
    """Yield the Markdown blocks of a Google-style docstring."""
    sections = griffe.parse_google(
        griffe.Docstring(text),
        returns_multiple_items=False,
        returns_named_value=False,
        trim_doctest_flags=True,
        warnings=False,
    )
    for section in sections:
        kind = section.kind.value
        title = f"**{ITEM_LIST_TITLES.get(kind, kind.capitalize())}:**"
        match kind:
            case "text":
                yield section.value
            case "admonition":
                yield f"**{section.title}:** {section.value.description}"
            case "returns" | "yields":
                (item,) = section.value
                # Griffe takes any text before a colon in the first line for a type.
                prefix = f"{item.annotation}: " if item.annotation else ""
                yield f"{title} {prefix}{item.description}"
            case "examples":
                yield title
                for block_kind, block in section.value:
                    yield block if block_kind.value == "text" else f"```pycon\n{block}\n```"
            case _:
                yield title
                yield "\n".join(map(format_item, section.value))


def format_heading(path: str, value: Callable) -> str:
    """The prefix gives `Sweep` and `sweep` distinct anchors."""
    return f"class {path}" if inspect.isclass(value) else path


def format_object(path: str, value: Callable) -> Iterator[str]:
    """Yield the Markdown blocks of a function, or of a class with its members."""
    yield f"### `{format_heading(path, value)}`"
    if not (inspect.isclass(value) and issubclass(value, Warning)):
        yield format_signature(path, value)
    yield from format_docstring(value.__doc__)
    for name, member in list_public_members(value) if inspect.isclass(value) else ():
        member_path = f"{value.__name__}.{name}"
        if isinstance(member, property):
            yield f"#### `property {member_path}`"
        else:
            yield f"#### `{member_path}`"
            yield format_signature(member_path, member)
        yield from format_docstring(member.__doc__)


def format_link(label: str, heading: str) -> str:
    """Format a link to a heading on this page, by GitHub's rule for anchors."""
    return f"[{label}](#{heading.lower().replace('.', '').replace(' ', '-')})"


def build_page() -> str:
    """Return the Markdown text of the API reference."""
    index_rows = ["| Section | Names |", "|---|---|"]
    blocks = []
    for title, objects in group_public_objects().items():
        links = [
            format_link(f"`{path.rpartition('.')[2]}`", format_heading(path, value))
            for path, value in objects.items()
        ]
        index_rows.append(f"| {format_link(title, title)} | {', '.join(links)} |")
        blocks.append(f"## {title}")
        if title.startswith("radjax."):
            blocks += format_docstring(getattr(radjax, title.removeprefix("radjax.")).__doc__)
        for path, value in objects.items():
            blocks += format_object(path, value)
    return "\n\n".join([HEADER, "\n".join(index_rows), *blocks]) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_page(), encoding="utf-8")

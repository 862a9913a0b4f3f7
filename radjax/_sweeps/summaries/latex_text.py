"""Escaping of text for LaTeX. The result compiles with pdfLaTeX, and needs no package."""

import itertools
import re
import unicodedata
from collections.abc import Iterable

from ..._io.selection import escape_control_characters, format_list, print_note

_TEXT_COMMANDS = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    # The default font encoding, OT1, has other glyphs at the codes of these characters.
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
}
_MATH_COMMANDS = {
    "ℓ": r"\ell",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "∼": r"\sim",
    "∝": r"\propto",
    "∞": r"\infty",
    "√": r"\surd",
    "−": "-",
    "′": "'",
    "‖": r"\Vert",
    "∥": r"\Vert",
    "⋅": r"\cdot",
    "∘": r"\circ",
    "∈": r"\in",
    "∑": r"\Sigma",
    "∏": r"\Pi",
    "∆": r"\Delta",
    "∇": r"\nabla",
    "∂": r"\partial",
    "⟨": r"\langle",
    "⟩": r"\rangle",
    "→": r"\rightarrow",
    "←": r"\leftarrow",
    "↑": r"\uparrow",
    "↓": r"\downarrow",
    "ε": r"\varepsilon",
    "ϵ": r"\epsilon",
    "φ": r"\varphi",
    "ϕ": r"\phi",
    "ς": r"\varsigma",
    "ο": "o",
    "λ": r"\lambda",  # Unicode spells it "lamda"
    "Λ": r"\Lambda",
}
_MATH_COMMANDS |= {
    letter: "\\" + unicodedata.name(letter).split()[-1].lower() for letter in "αβγδζηθικμνξπρστυχψω"
}
_MATH_COMMANDS |= {
    letter: "\\" + unicodedata.name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΥΦΨΩ"
}
_SCRIPT_COMMANDS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}
# The LaTeX kernel defines Latin-1 and Latin Extended-A, with these exceptions.
_UNDEFINED_LETTERS = "ĦħĸĿŀŉŦŧſ"
_T1_CHARACTERS = "«»ÐðÞþĄąĐđĘęĮįŊŋŲų‚„‹›"  # an error in OT1
_OTHER_DEFINED_CHARACTERS = "ȘșȚț–—‘’“”†‡•…‰€™"


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` literally, in a cell of a table."""
    parts = []
    for is_supported, group in itertools.groupby(_normalize_text(text), _is_supported):
        characters = "".join(group)
        if is_supported:
            parts.extend(filter(None, map(_convert_character, characters)))
        else:
            code_points = " ".join(f"U+{ord(character):04X}" for character in characters)
            parts.append(_select_by_engine(characters, f"[{code_points}]"))
    # An empty group prevents a ligature, and stops a preceding \\ from reading [ or * as an option.
    return re.sub(r"(?<=([-',]))(?=\1)|^(?= *[\[*])", "{}", "".join(parts))


def print_unsupported_note(texts: Iterable[str]) -> None:
    characters = dict.fromkeys(_normalize_text("".join(texts)))
    if unsupported := list(itertools.filterfalse(_is_supported, characters)):
        print_note(
            f"pdflatex prints the code points of {format_list(unsupported)}; to print the "
            "characters, compile the table with lualatex or xelatex and a font that has them"
        )


def _normalize_text(text: str) -> str:
    composed = re.sub(r"\s", " ", unicodedata.normalize("NFC", text))
    return "".join(map(escape_control_characters, composed))


def _is_supported(character: str) -> bool:
    return _convert_character(character) is not None


def _convert_character(character: str) -> str | None:
    """Return the source for `character`, or None if pdfLaTeX has no glyph for it."""
    if character in _TEXT_COMMANDS:
        return _TEXT_COMMANDS[character]
    if character in _MATH_COMMANDS:
        return rf"\ensuremath{{{_MATH_COMMANDS[character]}}}"
    if character in _T1_CHARACTERS:
        return _select_by_engine(character, rf"{{\fontencoding{{T1}}\selectfont {character}}}")
    match unicodedata.decomposition(character).split():
        case [tag, code] if tag in _SCRIPT_COMMANDS:
            base = _convert_character(chr(int(code, 16)))
            return base and rf"\{_SCRIPT_COMMANDS[tag]}{{{base}}}"
    is_latin = character <= "ſ" and character not in _UNDEFINED_LETTERS
    return character if is_latin or character in _OTHER_DEFINED_CHARACTERS else None


def _select_by_engine(unicode_source: str, pdftex_source: str) -> str:
    r"""Only XeTeX and LuaTeX define \Umathchar."""
    return rf"{{\ifdefined\Umathchar {unicode_source}\else{pdftex_source}\fi}}"

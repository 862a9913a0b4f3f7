"""The base class of results: notebook display, and conversion to a dict or a DataFrame."""

import abc
import html
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas

MAX_DISPLAYED_ROWS = 20

type DataFrame = pandas.DataFrame  # an alias is not evaluated with a signature


class Result(abc.ABC):
    @abc.abstractmethod
    def explain(self) -> str: ...

    @abc.abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _format_rows(self) -> list[dict[str, str]]:
        """Format the first MAX_DISPLAYED_ROWS records as the rows of a notebook's table."""

    def _get_records(self) -> list[dict[str, Any]]:
        """Return the rows of the DataFrame. The default is one row of the scalar fields."""
        fields = self.to_dict().items()
        return [{name: value for name, value in fields if not isinstance(value, dict | list)}]

    def to_dataframe(self) -> DataFrame:
        """Convert the result to a table.

        Returns:
            A pandas DataFrame with one row for each estimate, certificate or sweep cell.

        Raises:
            ImportError: If pandas is not installed.
        """
        return create_dataframe(self._get_records(), "to_dataframe()")

    def _repr_html_(self) -> str:
        rows = self._format_rows()
        hidden_count = len(self._get_records()) - len(rows)
        names = list(dict.fromkeys(name for row in rows for name in row))
        header = _format_html_row("th", names)
        body = "".join(
            _format_html_row("td", (row.get(name, "") for name in names)) for row in rows
        )
        footer = f"<p>and {hidden_count:,} more rows</p>" if hidden_count > 0 else ""
        # The CSS classes stop Jupyter from typesetting text between dollar signs as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead>{header}</thead><tbody>{body}</tbody></table>{footer}"
            "<details><summary>explain()</summary>"
            f"<pre>{html.escape(self.explain())}</pre></details></div>"
        )


def create_dataframe(records: list[dict[str, Any]], caller_name: str) -> DataFrame:
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{caller_name} requires pandas: pip install pandas, or use to_dict()"
        ) from error
    return pandas.DataFrame(records)


def _format_html_row(tag: str, texts: Iterable[str]) -> str:
    cells = "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
    return f"<tr>{cells}</tr>"

"""Recognition of dates that are stored as numbers, and of rows that are ordered in time."""

import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from .fields import MONTH_PATTERN, is_date

MAX_SAMPLED_DATES = 2000
MIN_YEAR, MAX_YEAR = 1700, 2100
_DATE_NAMES = r"date|datetime|timestamp|datum|fecha|dob|caldt|yyyymm(dd)?|yearmonth|日付|日期|дата"
# These can also name a duration or a category.
_TIME_NAMES = (
    r"((fiscal|calendar|decimal|unix|excel|open|close|event|start|end|f) ?)?"
    r"(year|yr|yyyy|quarter|month|week|day|time|period|epoch|t|ts|dt|mjd|jd"
    r"|jahr|année|año|ano|anno|zeit)"
    r"( ?(s|ms|us|ns|utc))?|\w+ed( at| on)|created|updated"
)
_COMPONENT_NAMES = (
    "year|yr|yyyy",
    "quarter|qtr",
    "month|mo|mon|mm",
    "week",
    "day|dy|dd|doy",
    "hour|hr|hh",
    "minute",
)
_YEAR, _MONTH, _DAY = r"(1[7-9]|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_YEAR_FIRST = rf"{_YEAR}{_MONTH}({_DAY}(([01]\d|2[0-4])([0-5]\d){{0,2}})?)?"
_MONTH_FIRST = _MONTH + _DAY + _YEAR
_DAY_FIRST = _DAY + _MONTH + _YEAR
_SHORT_YEAR = rf"\d\d{_MONTH}{_DAY}"
_MONTH_NAMES = MONTH_PATTERN.split("|")
# The range of each scale, and its unit in days.
_YEARS = MIN_YEAR, MAX_YEAR, 365.25
_UNIX_TIMES = [
    (1e8 * 1000**power, 4.2e9 * 1000**power, 1 / 86400 / 1000**power) for power in range(4)
]
_SCALES = [
    _YEARS,
    (10_000, 80_000, 1),  # Excel serials, modified Julian dates and yyyyq
    (170_001, 210_053, 7),  # yyyyww
    (690_000, 770_000, 1),  # MATLAB's datenum and Python's ordinal
    (1_700_001, 2_100_366, 1),  # yyyyddd
    (2_400_000, 2_500_000, 1),  # Julian dates
    *_UNIX_TIMES,
]
_CALENDAR_STEPS = [
    (0, 1.5),
    (7, 7),
    (14, 14),
    (28, 33),
    (89, 93),
    (180, 185),
    (364, 367),
    (1825, 1828),
    (3651, 3654),
]


def is_date_name(name: str) -> bool:
    pattern = rf"((?!.*\bto )\w+ )*({_DATE_NAMES})|date .*"
    return bool(re.fullmatch(pattern, _normalize_name(name)))


def is_time_name(name: str) -> bool:
    return is_date_name(name) or re.fullmatch(_TIME_NAMES, _normalize_name(name)) is not None


def _normalize_name(name: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def may_be_dates(name: str, first_value: float) -> bool:
    """A fast necessary condition for `parse_numeric_dates`, from the first non-missing value."""
    return abs(first_value) >= MIN_YEAR or is_date_name(name)


def parse_numeric_dates(name: str, values: np.ndarray, is_index: bool = False) -> np.ndarray | None:
    """Sort keys if the name, the digits or the spacing of `values` indicates dates, else None."""
    values = values[np.isfinite(values)].astype(float)
    if len(values) < 2:
        return None
    distinct = np.unique(values)
    is_varied = len(distinct) >= 5
    is_ordered = is_time_ordered(values)
    has_time_name = is_time_name(name)
    sampled = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), 200)).astype(int)]

    def has_digits(pattern: str, number_format: str = ".0f") -> bool:
        pairs = ((value, format(value, number_format)) for value in sampled)
        return all(float(text) == value and re.fullmatch(pattern, text) for value, text in pairs)

    if is_varied or has_time_name:
        if has_digits(_MONTH_FIRST, "08.0f"):
            return values % 10**4 * 10**4 + values // 10**4
        if has_digits(_DAY_FIRST, "08.0f"):
            return values % 10**4 * 10**4 + values // 10**4 % 100 * 100 + values // 10**6
    if (is_varied or is_ordered or has_time_name) and has_digits(_YEAR_FIRST):
        return values
    if is_varied and is_ordered:
        if distinct[-1] > 10**4 and has_digits(_SHORT_YEAR, "06.0f"):
            # Two-digit years from 69 are in the 1900s, as in POSIX.
            return (values + 310_000) % 10**6
        if has_digits(rf"{_YEAR}\.{_MONTH}", ".2f"):
            return values
    if is_varied and np.abs(distinct).max() > 10**8 and not (distinct % 86400).any():
        return values  # Unix times at midnight
    scale = find_scale(values)
    words = _normalize_name(name)
    if is_date_name(name) and (scale or (is_ordered and re.fullmatch(_DATE_NAMES, words))):
        return values
    if scale in _UNIX_TIMES and distinct[-1] < (2 if name else 1.25) * distinct[0]:
        mentions_time = has_time_name or re.search(r"\b(time|ts|unix|epoch)\b", words)
        if mentions_time or (is_ordered and is_varied and not name):
            return values
    if scale is None or not is_ordered or not _is_balanced(values):
        return None
    steps = np.diff(distinct)
    # Consecutive integers under another name are more likely row numbers.
    is_counter = scale != _YEARS and (is_index or name) and (steps == 1).all()
    if has_time_name or (not is_counter and _is_calendar_spacing(steps * scale[2])):
        return values
    return None


def find_scale(values: np.ndarray) -> tuple[float, float, float] | None:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return next((scale for scale in _SCALES if scale[0] <= low and high <= scale[1]), None)


def _is_calendar_spacing(days: np.ndarray) -> bool:
    """Whether most steps are one calendar period. Weekends and holidays lengthen the others."""
    median = np.median(days)
    is_regular = np.mean(np.abs(days - median) <= 0.15 * median) >= (0.6 if len(days) > 3 else 1)
    return bool(is_regular) and any(
        0.95 * low <= median <= 1.05 * high for low, high in _CALENDAR_STEPS
    )


def _is_balanced(values: np.ndarray) -> bool:
    """Whether each period has equally many consecutive rows, unlike a sorted feature."""
    lengths = np.diff(np.flatnonzero(np.r_[True, values[1:] != values[:-1], True]))
    lengths = lengths[1:-1] if len(lengths) >= 5 else lengths
    return bool(np.mean(lengths == np.median(lengths)) >= 0.9)


def is_time_ordered(keys: np.ndarray) -> bool:
    """Whether the keys are sorted in either direction, overall or within each entity of a panel."""
    runs = keys[np.r_[True, keys[1:] != keys[:-1]]] if len(keys) else keys
    if (step_count := len(runs) - 1) < 2:
        return False
    ascent_count = int((runs[1:] > runs[:-1]).sum())
    majority = max(ascent_count, step_count - ascent_count)
    # In a random order, the count of ascents has mean m / 2 and variance (m + 2) / 12.
    min_majority = max(0.65 * step_count, step_count / 2 + 4 * np.sqrt(len(runs) / 12))
    if majority == step_count or majority >= min_majority:
        return True
    periods = np.unique(keys)
    return len(periods) >= 3 and np.array_equal(keys, np.tile(periods, len(keys) // len(periods)))


def find_date_components(names: Mapping[int, str], columns: Mapping[int, np.ndarray]) -> list[int]:
    """The indices of separate year, month and day columns, if together they order the rows."""
    has_names = any(names.values())
    if has_names:
        by_name = {name.casefold(): index for index, name in names.items()}
        matches = [
            [by_name[name] for name in aliases.split("|") if name in by_name]
            for aliases in _COMPONENT_NAMES
        ]
        candidates = [[indices[0] for indices in matches if indices]] if matches[0] else []
    else:
        candidates = [list(names)[:count] for count in (2, 3)]
    for indices in candidates:
        year, *others = (columns[index].astype(float) for index in indices)
        if not others or find_scale(year) != _YEARS or np.mod([year, *others], 1).any():
            continue
        keys = year
        for column in others:
            keys = keys * 400 + column
        is_calendar = np.min(others) >= 0 and np.max(others) <= 366
        is_unnamed_date = others[0].max() <= 12 and 5 <= keys.size == np.unique(keys).size
        if is_calendar and is_time_ordered(keys) and (has_names or is_unnamed_date):
            return indices
    return []


def has_ordered_text_dates(texts: Sequence[str]) -> bool:
    """Whether most texts are dates that are sorted under some order of day, month and year."""
    nonempty = filter(None, (text.strip() for text, _ in itertools.groupby(texts)))
    runs = list(itertools.islice(nonempty, MAX_SAMPLED_DATES))
    dates = list(filter(is_date, runs))
    if 2 * len(dates) <= len(runs):
        return False
    rows = list(map(_split_date, dates))
    year_last_orders = [(1, 0)] if len(rows[0]) == 2 else [(2, 1, 0), (2, 0, 1)]
    for order in [()] if re.match(r"\d{4}|\d\d?:", dates[0]) else year_last_orders:
        keys = [
            (*(row[i] for i in order), *row[len(order) :]) for row in rows if len(row) >= len(order)
        ]
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        if is_time_ordered(np.array([ranks[key] for key in keys])):
            return True
    return False


def _split_date(text: str) -> list[float]:
    """The numbers in a date, with each month name as its number."""
    return [
        float(token) if token.isdigit() else _MONTH_NAMES.index(token[:3]) + 1
        for token in re.findall(r"\d+|[a-z]+", text.lower())
        if token.isdigit() or token[:3] in _MONTH_NAMES
    ]

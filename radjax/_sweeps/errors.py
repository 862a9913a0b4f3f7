"""Collection of config errors, so that one message can report all of them by key."""

import contextlib
from collections.abc import Iterator

ErrorList = list[tuple[str, str]]  # (dotted key, message); an empty key means the enclosing group


class ConfigError(ValueError):
    """One or more errors in a group of settings. Each argument is a pair (dotted key, message)."""

    def __str__(self) -> str:
        return "\n".join(dict.fromkeys(message for _, message in self.args))

    def add_prefix(self, group: str) -> ConfigError:
        """Return the same errors, with `group` as the prefix of their keys."""
        pairs = ((".".join(filter(None, (group, key))), message) for key, message in self.args)
        return ConfigError(*pairs)


@contextlib.contextmanager
def collect_errors(errors: ErrorList, group: str = "") -> Iterator[None]:
    """Catch a ValueError and append it to `errors`, with `group` as the prefix of its keys."""
    try:
        yield
    except ConfigError as error:
        errors += error.add_prefix(group).args
    except ValueError as error:
        errors.append((group, str(error)))


@contextlib.contextmanager
def prefix_errors(group: str) -> Iterator[None]:
    """Raise a ValueError again as a ConfigError, with `group` as the prefix of its keys."""
    errors: ErrorList = []
    with collect_errors(errors, group):
        yield
    if errors:
        raise ConfigError(*errors)

"""The setting `class.local_radius`, which applies `localize` to any class."""

from collections.abc import Callable

from .components import Component
from .errors import ConfigError
from .settings import Settings, exclude_keys, normalize_key
lazy from .._classes.local.localized import localize
lazy from .._core.checks import validate_radius

LOCAL_RADIUS = "local_radius"


def resolve_localized(arguments: Settings, resolve: Callable[[Settings], Component]) -> Component:
    """Apply `resolve` to the other `arguments`. A null radius is omitted, as in a cell's id."""
    keys = [key for key in arguments if normalize_key(key) == LOCAL_RADIUS]
    component = resolve(exclude_keys(arguments, *keys))
    if not keys or (radius := arguments[keys[-1]]) is None:
        return component
    try:
        validate_radius(LOCAL_RADIUS, radius)
    except (TypeError, ValueError) as error:
        raise ConfigError((LOCAL_RADIUS, str(error))) from error
    return Component(
        component.settings | {LOCAL_RADIUS: radius},
        lambda inputs: localize(component.create(inputs), radius),
    )

"""Every public name documents its arguments and result, and has an example that runs."""

import doctest
import inspect
import re

import pytest

import radjax as rj


def list_public_objects():
    for name in rj.__all__:
        value = getattr(rj, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{child}", getattr(value, child)) for child in value.__all__)
        else:
            yield name, value


PUBLIC_OBJECTS = dict(list_public_objects())


def list_public_methods(cls):
    """The documented methods and properties that `cls` defines itself."""
    members = [getattr(cls, name) for name in vars(cls) if not name.startswith("_")]
    return [
        value
        for value in members
        if (inspect.isroutine(value) or isinstance(value, property)) and value.__doc__
    ]


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_describes_arguments_and_result(name):
    value = PUBLIC_OBJECTS[name]
    docstring = inspect.cleandoc(value.__doc__)
    is_warning = inspect.isclass(value) and issubclass(value, Warning)
    parameters = [] if is_warning else inspect.signature(value).parameters
    documented = re.findall(r"^    \*{0,2}(\w+): ", docstring, re.MULTILINE)
    assert [name for name in parameters if name not in documented and name[0] != "_"] == []
    assert inspect.isclass(value) or re.search(r"^(Returns|Yields):$", docstring, re.MULTILINE)
    assert re.search(r"^Examples:\n    >>> ", docstring, re.MULTILINE)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = PUBLIC_OBJECTS[name]
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for member in [value, *(list_public_methods(value) if inspect.isclass(value) else [])]:
        docstring = inspect.cleandoc(member.__doc__)
        runner.run(doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0))
    assert runner.tries > 0 and runner.failures == 0

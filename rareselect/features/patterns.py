"""Match the names of features against the patterns that a pipeline file gives."""

from fnmatch import fnmatchcase


def matches(pattern: str, name: str) -> bool:
    """Return whether `name` fits a pattern, in which `*` is any text and `?` is any character.

    A square bracket is only itself, since columns have such names.
    """
    return fnmatchcase(name, pattern.replace("[", "[[]"))

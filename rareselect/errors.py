"""Findings and errors that a user can act on.

Any other exception is a fault of the machine or of rareselect.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

from rareselect.verdicts import VERDICTS, Verdict


@dataclass(frozen=True)
class Finding:
    """Something in the data or in a result that a user should know.

    Code tells findings apart by `kind`, such as "leakage", and never by their `message`. `fix` is
    the pipeline key that settles it and its value in TOML, where one value clearly does.
    """

    kind: str
    message: str
    fix: tuple[str, str] | None = None

    @property
    def verdict(self) -> Verdict:
        return VERDICTS[self.kind]


class InputError(Exception):
    """The pipeline, the data or a folder needs a change. The command exits with status 2."""


class PipelineError(InputError):
    """A key of the pipeline file, or an argument, is wrong."""


class DataError(InputError):
    """A data file, a column or a value is wrong."""


class ClusterError(Exception):
    """The Dask cluster cannot do the work. The command exits with status 1."""


class Alarm(Exception):
    """Monitoring found what it was asked to watch for. The command exits with status 3."""


class Problems:
    """Gathers the refusals of several checks, so that one error can list them all.

    The keys in `blamed` have been refused already, and get no second message.
    """

    def __init__(self, messages: Iterable[str] = (), blamed: Collection[str] = ()) -> None:
        self.errors: list[InputError] = [PipelineError(message) for message in messages]
        self._blamed = blamed

    def add(self, *messages: str) -> None:
        self.errors += map(PipelineError, messages)

    @contextmanager
    def noted(self, key: str | None = None) -> Iterator[None]:
        """Keep the refusal of a check of `key`, if there is one, and carry on after it."""
        try:
            yield
        except InputError as error:
            if key not in self._blamed:
                self.errors.append(error)

    def refusal(self) -> InputError:
        """Return a single fault as it was raised, or several as one error with a line for each."""
        messages = dict.fromkeys(map(str, self.errors))
        return self.errors[0] if len(messages) == 1 else PipelineError("\n".join(messages))


def suggest(name: str, known: Iterable[str]) -> str:
    """Return ` Did you mean "x"?` for the known name nearest to `name`, or an empty string."""
    folded = {candidate.casefold().strip(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold().strip(), folded, n=1, cutoff=0.6)
    return f' Did you mean "{folded[nearest[0]]}"?' if nearest else ""


def accepted(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings, each once, or refuse the data with all those that call for it."""
    found = list(dict.fromkeys(findings))
    if refusals := [each.message for each in found if each.verdict is Verdict.REFUSE]:
        raise DataError("\n".join(refusals))
    return found


def listed_findings(findings: Iterable[Finding]) -> dict[str, list[str]]:
    """Return the messages of the adjustments and of the warnings, unless a finding refuses."""
    found = accepted(findings)
    lists = {"adjustments": Verdict.ADJUST, "warnings": Verdict.WARN}
    return {
        name: [each.message for each in found if each.verdict is verdict]
        for name, verdict in lists.items()
    }

"""Which columns of a table hold the vector, told from their names and their first cells."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecpress.errors import InputError
from vecpress.sources.files.base import listed
from vecpress.sources.files.cells import parse_number, parse_vector, usual_length

Head = Mapping[str, Sequence[Any]]  # the first filled cells of each column

VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors", "emb", "vec", "values")
ID_NAMES = ("id", "_id", "id_", "ids", "uuid")
TEXT_NAMES = ("text", "document", "page_content", "content", "contents", "texts", "documents", "body", "passage")
METADATA_NAMES = ("metadata", "payload", "meta", "metadatas")
SHORTEST_EMBEDDING = 16  # a shorter list of numbers beside the vector, such as a bounding box, is metadata
_STEMS = (*VECTOR_NAMES, "v", "dim", "")  # of numbered columns that are named like a vector
_NUMBERED = re.compile(r"(\D*)(\d+)(\D?)")


@dataclass(frozen=True)
class VectorColumns:
    """One column of vectors, or a run of columns with a dimension each."""

    names: list[str]
    dim: int
    spread: bool  # whether it is a run
    is_long: bool  # whether it looks like an embedding, whatever its name

    def __str__(self) -> str:
        """As `--vector` names it."""
        return f"{self.names[0]}..{self.names[-1]}" if self.spread else self.names[0]


def plain(name: str) -> str:
    """A column's name as it is compared."""
    return name.strip().lower().replace(" ", "_")


def find_column(names: Collection[str], wanted: Sequence[str]) -> str | None:
    """The first of `wanted` that is among `names`. Letter case counts only in a tie."""
    for each in wanted:
        if alike := [each] if each in names else [name for name in names if plain(name) == plain(each)]:
            return alike[0]
    return None


def numbered_runs(names: Collection[str]) -> dict[str, list[str]]:
    """By their stems, the runs of names such as v0, v1, v2 or dim_1, dim_2, in order of their numbers."""
    numbered: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        if found := _NUMBERED.fullmatch(plain(name)):
            numbered[found[1]].append((int(found[2]), name))
    runs = {}
    for stem, pairs in numbered.items():
        pairs.sort()
        if first_of_run := [pair for place, pair in enumerate(pairs) if pair[0] == min(pairs[0][0], 1) + place]:
            rest = pairs[len(first_of_run) :]  # years beside the columns 0 to 383 are metadata; a gap is damage
            if len(first_of_run) > 1 and (not rest or rest[0][0] > 2 * len(pairs)):
                runs[stem] = [name for _, name in first_of_run]
    return runs


def is_vector_stem(stem: str) -> bool:
    """Whether numbered columns are named like a vector's."""
    return stem.strip("_.[(") in _STEMS


def find_vectors(head: Head, taken: Collection[str | None]) -> list[VectorColumns]:
    """All that could be the vector, outside the columns that are `taken`."""
    found = []
    for name, cells in head.items():
        if name not in taken and not _is_numeric(cells) and (length := usual_length(cells)):
            is_long = length >= SHORTEST_EMBEDDING and _has_fractions(cells)
            found.append(VectorColumns([name], length, False, is_long))
    for whole in numbered_runs(head).values():
        run = [name for name in whole if name not in taken]
        if len(run) > 1 and 2 * sum(_is_numeric(head[name]) for name in run) >= len(run) + (len(run) == 2):
            found.append(VectorColumns(run, len(run), True, len(run) >= SHORTEST_EMBEDDING))
    return found


def chosen_vector(location: str, head: Head, found: list[VectorColumns], choice: str) -> VectorColumns:
    """What `--vector` names: a column, the stem of numbered columns, or FIRST..LAST."""
    names, runs = list(head), numbered_runs(head)
    column = find_column(names, [choice])
    stem_run = next((run for stem, run in runs.items() if stem.rstrip("_") == plain(choice).rstrip("_")), [])
    for each in found:
        if each.names == [column] or (each.spread and not column and each.names[0] in stem_run):
            return each
    if column:
        raise _no_vectors_in(location, column, head[column])
    first, last = (find_column(names, [end]) for end in choice.partition("..")[::2])
    if first is None or last is None:
        raise InputError(f"{location} has no column {choice!r}; its columns are {listed(names)}")
    order = next((run for run in runs.values() if first in run and last in run), names)
    if not (run := order[order.index(first) : order.index(last) + 1]):
        raise InputError(f"--vector {choice}: in {location}, {last!r} comes before {first!r}")
    _check_numeric(location, head, run)
    return VectorColumns(run, len(run), True, True)


def only_vector(location: str, head: Head, found: list[VectorColumns], has_header: bool) -> VectorColumns:
    """The one that is named like a vector; or else the only long one; or else the only one."""
    long = [each for each in found if each.is_long]
    named = [each for each in found if not each.spread and plain(each.names[0]) in VECTOR_NAMES]
    ends = {run[-1] for stem, run in numbered_runs(head).items() if is_vector_stem(stem)}
    named_runs = [each for each in found if each.spread and each.names[-1] in ends]
    name = find_column(head, VECTOR_NAMES)
    if name and not (named or long or (named_runs and _is_numeric(head[name]))):
        raise _no_vectors_in(location, name, head[name])
    choices = (
        (named and named + [each for each in long if each.spread])
        or long
        or named_runs
        or [each for each in found if each.dim > 1]
    )
    if len(choices) > 1:
        options = listed(list(map(str, choices)))
        raise InputError(f"{location} has several vectors ({options}); choose one with --vector")
    if not choices:
        if cut := next((name for name, cells in head.items() if _is_cut_short(cells)), None):
            raise _no_vectors_in(location, cut, head[cut])
        raise InputError(
            f"found no vectors in {location}, whose columns are {listed(list(head))}. A vector is a list of numbers, "
            'text such as "[0.1, 0.2]", columns numbered from 0 or 1 without a gap, such as v0, v1, or '
            "the columns in --vector FIRST..LAST"
        )
    (vector,) = choices
    if vector.spread:
        _check_numeric(location, head, vector.names, has_header)
        if not has_header or vector.names[0].isdecimal():
            _check_ends(location, head, vector, has_header)
    return vector


def no_header(location: str, names: Sequence[str]) -> str:
    """The start of a message about a table without column names."""
    return f"{location} has no header, so its columns are called {names[0]} to {names[-1]}"


def _check_numeric(location: str, head: Head, run: list[str], has_header: bool = True) -> None:
    for name in run:
        if not _is_numeric(head[name]):
            start = f"the vector in {location} would be {run[0]}..{run[-1]}"
            raise InputError(
                f"{start if has_header else no_header(location, list(head))}, but {name!r} holds no numbers. "
                f"Pass --id-column {name} or --text-column {name}, or leave it out of --vector FIRST..LAST"
            )


def _check_ends(location: str, head: Head, vector: VectorColumns, has_header: bool) -> None:
    """Where names do not tell, whole numbers beside fractions may be ids or class labels."""
    run = vector.names
    for name, rest in (run[0], run[1:]), (run[-1], run[:-1]):
        if len(head[name]) > 2 and are_whole(head[name]) and 2 * sum(are_whole(head[it]) for it in rest) < len(rest):
            start = f"the columns of {location} are only numbered" if has_header else no_header(location, list(head))
            raise InputError(
                f"{start}, and {name!r} holds whole numbers where the others hold fractions. If they are ids, pass "
                f"--id-column {name}; if metadata, --vector {rest[0]}..{rest[-1]}; if a dimension, --vector {vector}"
            )


def _no_vectors_in(location: str, name: str, cells: Sequence[Any]) -> InputError:
    if _is_cut_short(cells):
        cause = "its numbers were cut short with '...' when they were printed. Write them again, with .tolist()"
    elif cells and isinstance(cells[0], bytes):
        cause = "it holds bytes, which do not say what numbers they stand for. Write it as lists of numbers"
    elif cells:
        cause = f"it holds {repr(cells[0])[:60]} where a list of numbers belongs. --vector chooses another column"
    else:
        cause = "its first rows are empty"
    return InputError(f"found no vectors in the column {name!r} of {location}: {cause}")


def _is_cut_short(cells: Sequence[Any]) -> bool:
    cell = cells[0] if cells else None
    return isinstance(cell, str) and "..." in cell and parse_vector(re.sub(r"\.\.\.,?", "", cell)) is not None


def _is_numeric(cells: Sequence[Any]) -> bool:
    return 2 * sum(parse_number(cell) is not None for cell in cells[:16]) >= max(len(cells[:16]), 1)


def are_whole(cells: Sequence[Any]) -> bool:
    """Whether the numbers in `cells` are whole, and not all the same."""
    numbers = {number for number in map(parse_number, cells) if number is not None}
    return len(numbers) > 1 and all(map(float.is_integer, numbers))


def _has_fractions(cells: Sequence[Any]) -> bool:
    """Lists of whole numbers, such as tokens, are not embeddings unless they are named so."""
    return any(vector is not None and bool(np.any(vector != vector.round())) for vector in map(parse_vector, cells))

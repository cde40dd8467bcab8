"""Moves an index's tail into its main segment, drops removed rows, and renews the partitions and shortcuts."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import MIN_LENGTH, Bytes, Ints, sample_rows
from vecpress.codecs.form import LinearForm, anchored_terms
from vecpress.index.links import MAX_LISTS, NEIGHBOURS, add_links, link_count, unlinked
from vecpress.index.partitions import Centroids, Points, list_count, partition
from vecpress.index.segment import Segment
from vecpress.index.state import State
from vecpress.index.tuning import TRIAL_QUERIES, Shortcuts, Trial, tune
from vecpress.kernels.lists import Lists
from vecpress.kernels.plan import LinkedLists

MIN_PARTITIONED = 8192  # fewer rows are scanned in full, in about the time that a call takes
# The tail and the removed rows may reach these shares of the main segment, so a row is moved a bounded number of times.
TAIL_SHARE, DEAD_SHARE = 1 / 32, 1 / 4
MIN_DUE = 1024


def is_due(state: State) -> bool:
    main, tail = state.segments
    if main.count + tail.count - main.live - tail.live > max(MIN_DUE, DEAD_SHARE * (main.count + tail.count)):
        return True
    worth_it = state.heads is not None and main.live + tail.live >= MIN_PARTITIONED
    return worth_it and tail.count > max(MIN_DUE, TAIL_SHARE * main.count) * (state.lists is not None)


def organised(state: State, recall: float) -> State:
    """The same rows, all alive and in the main segment."""
    main, tail = state.segments
    slots = [main.live_slots(), tail.live_slots()]
    rows, form = main.live + tail.live, state.codec.linear_form
    merged = Segment.empty(main.columns, main.order, rows, main.wide_ids or tail.wide_ids)
    result = State(state.codec, state.heads, merged, Segment.empty(main.columns, main.order))
    targets = np.arange(rows, dtype=np.uint32)
    if form is not None and rows >= MIN_PARTITIONED:
        result, homes = _with_lists(state, form, slots, result)
        targets[np.argsort(homes, kind="stable")] = targets.copy()
        del homes

    def copy_rows() -> None:
        merged.copy_from(main, slots[0], targets[: main.live])
        merged.copy_from(tail, slots[1], targets[main.live :])

    copy_rows()
    merged.publish(rows)
    former = state.shortcuts if result.added_rows else None
    result = replace(result, links=_first_links(state, result, slots[0], targets[: main.live]))
    shortcuts = _tuned(result, targets[main.live :] if former else targets, recall, former)
    if shortcuts:
        merged.set_head(shortcuts.columns)
        copy_rows()  # into the final layout, which takes no more memory this way
    if shortcuts and shortcuts.linked_ratio and result.links is not None:
        return replace(result, shortcuts=shortcuts)
    return replace(result, shortcuts=shortcuts and shortcuts._replace(linked_ratio=0.0), links=None)


def _first_links(old: State, new: State, slots: Ints, targets: NDArray[np.uint32]) -> LinkedLists | None:
    """Room for the links of `new`. When lists grow, the rows moved from `slots` of `old` to `targets` keep theirs."""
    if new.lists is None or len(new.lists.starts) > MAX_LISTS:
        return None
    if not new.added_rows:  # all rows are tuned afresh
        count = link_count(new.main.count, new.codec.code_size, new.lists)
        return unlinked(new.lists, count) if count else None
    if old.links is None:
        return None
    links = unlinked(new.lists, old.links.shape[1])
    links[targets] = old.links[slots]
    return links


def _tuned(state: State, slots: NDArray[np.uint32], recall: float, former: Shortcuts | None) -> Shortcuts | None:
    """The shortcuts for a partitioned state, tried on some of the rows in `slots`."""
    codec, form = state.codec, state.codec.linear_form
    if form is None or state.lists is None or state.heads is None:
        return None
    link = None if state.links is None else partial(_link, state, form, state.lists, state.links, slots)
    if len(slots) < TRIAL_QUERIES:
        if link and former:
            link(former)
        return former
    tried = sample_rows(slots, min(TRIAL_QUERIES, len(slots) // 4)).astype(np.int64)
    queries = codec.decode(form.from_planes(state.main.read(tried)))
    queries[np.vecdot(queries, queries) < MIN_LENGTH, 0] = 1
    trial = Trial(state.main, tried, form.query_terms(queries), state.make_scanner)
    return tune(trial, state.lists, state.heads.planes, codec, recall, former, link)


def _link(
    state: State, form: LinearForm, lists: Lists, links: LinkedLists, slots: NDArray[np.uint32], shortcuts: Shortcuts
) -> None:
    """Link the rows in `slots`, by searching for each with its own coordinates."""
    segment, scanner = state.main.numbered(), state.make_scanner(shortcuts)

    def neighbours(some: Ints) -> Ints:
        coordinates, offsets = _points(form, segment.read(some))
        terms = anchored_terms(coordinates, offsets, np.zeros_like(offsets), state.codec.metric)
        if state.codec.metric == "l2":
            terms.pulls[:] = 1
        scores, found = (np.empty((len(some), NEIGHBOURS + 1), dtype) for dtype in (np.float32, np.int64))
        scanner.search(terms, segment, segment.alive, False, scores, found)
        return found

    add_links(links, lists, np.sort(slots).astype(np.int64), neighbours)


def _points(form: LinearForm, planes: Bytes) -> Points:
    coordinates, (scales, offsets) = form.read(planes)
    coordinates *= scales[:, None]
    return coordinates, np.array(offsets, np.float32)


def _with_lists(state: State, form: LinearForm, slots: list[Ints], result: State) -> tuple[State, Ints]:
    """`result` with its lists, and the list of each row. Centroids are kept until the rows have changed too much."""
    old, new = map(len, slots)

    def read(rows: Ints) -> Points:
        split = rows.searchsorted(old)
        planes = np.vstack([state.main.read(slots[0][rows[:split]]), state.tail.read(slots[1][rows[split:] - old])])
        return _points(form, planes)

    wanted = list_count(old + new, len(form.grid.stretch), state.codec.code_size)
    offsets_count, added = state.codec.metric != "l2", state.added_rows + new
    if state.lists is None or added > state.trained_rows or 2 * old < state.trained_rows:
        centroids, homes = partition(read, old + new, wanted, None, offsets_count)
        result = replace(result, trained_rows=old + new)
    else:
        centroids = Centroids.of(state.lists, offsets_count)
        homes = state.lists.starts.searchsorted(slots[0], "right") - 1
        if new:
            more = max(wanted * new // (2 * (old + new)), 1)
            centroids, joined = partition(lambda rows: read(rows + old), new, more, centroids, offsets_count)
            homes = np.concatenate([homes, joined])
        result = replace(result, trained_rows=state.trained_rows, added_rows=added)
    starts = np.append(0, np.bincount(homes, minlength=len(centroids.entries)).cumsum())
    return replace(result, lists=centroids.lists(starts)), homes

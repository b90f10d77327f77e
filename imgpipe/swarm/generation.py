"""The kernel that takes swarms through generations: judge the values, steer, and move.

A swarm is run by one CPU thread, or on a GPU by a group of lanes or the whole team. All its lanes keep
the same books, and share out the particles.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from imgpipe.compute import Kernel, helper, kernel
from imgpipe.compute.language import Constants, Ints, Numbers, f64, i64, scratch, u64
from imgpipe.swarm.chance import subkey
from imgpipe.swarm.particles import (
    COUNT,
    DIMENSIONS,
    LANE,
    LANES,
    MARKED,
    PLACES,
    POINTS,
    STRIDE,
    VALUES,
    copy_points,
    draw_challenger,
    judge,
    jump,
    mark,
    measure_remoteness,
    move,
    perturb_best,
)
from imgpipe.swarm.rules import (
    ALC,
    APSO,
    BEST,
    BOOKS,
    CARRY_ON,
    CHALLENGE,
    CONVERGING,
    GENERATION,
    GUIDE,
    JUMPER,
    MARKS,
    RESTORE,
    STATE,
    TRIAL,
    adapt,
    age,
)

# A swarm's picks hold a row for each of these contests, and last the generation that last improved.
_LOWEST, _HIGHEST, _CENTRAL, _REMOTE, CONTESTS = range(5)
_PROBE = 1  # the mark for APSO's perturbed best


@helper
def _given(at: Ints, x: Numbers, data: Numbers, values: Numbers) -> None:
    """The caller has filled in the values."""
    return


@cache
def evaluation(objective: Kernel | None, dimensions: int) -> Kernel:
    if objective is None:
        return _given

    @helper
    def evaluate(at: Ints, x: Numbers, data: Numbers, values: Numbers) -> None:
        point = scratch(np.float64, dimensions)
        for p in range(at[LANE], at[COUNT], at[LANES]):
            for d in range(dimensions):
                point[d] = x[at[POINTS] + d * at[STRIDE] + p]
            values[at[VALUES] + p] = objective(point, data)

    return evaluate


@helper
def _beats(keys: Numbers, first: i64, sign: f64, p: i64, rival: i64) -> bool:
    """Ties go to the first particle, so that the number of lanes does not matter."""
    mine = sign * keys[first + p]
    theirs = sign * keys[first + rival]
    return bool(mine < theirs or (mine == theirs and p < rival))


@cache
def generations(evaluate: Kernel, lanes: int, meet: Callable[[Any], None]) -> Kernel:
    lane_bits, picks_a_swarm = lanes.bit_length() - 1, CONTESTS * lanes + 1

    @helper
    def winner(at: Ints, keys: Numbers, sign: f64, row: i64, picks: Ints, gate: Ints) -> i64:
        """The particle with the least key times the sign. Every lane gets it."""
        pick = min(at[LANE], at[COUNT] - 1)
        for p in range(at[LANE] + lanes, at[COUNT], lanes):
            if _beats(keys, at[VALUES], sign, p, pick):
                pick = p
        picks[row + at[LANE]] = pick
        meet(gate)
        width = min(i64(lanes), at[COUNT])
        while width > 1:
            narrower = (width + 31) >> 5
            if at[LANE] < narrower:
                for other in range(at[LANE] + narrower, width, narrower):
                    if _beats(keys, at[VALUES], sign, i64(picks[row + other]), pick):
                        pick = i64(picks[row + other])
                picks[row + at[LANE]] = pick
            meet(gate)
            width = narrower
        return i64(picks[row])

    @kernel(slow=True)
    def run(
        item: int,
        sizes: Constants,
        seed: u64,
        box: Numbers,
        data: Numbers,
        x: Numbers,
        v: Numbers,
        own: Numbers,
        kept_x: Numbers,
        kept_v: Numbers,
        marks: Numbers,
        values: Numbers,
        own_values: Numbers,
        remoteness: Numbers,
        all_books: Numbers,
        picks: Ints,
        gate: Ints,
    ) -> None:
        """`sizes` is the method, particles, dimensions, generations for now and in all, and stride."""
        swarm = item >> lane_bits
        at = scratch(np.int64, PLACES)
        at[LANE] = item & (lanes - 1)
        at[LANES] = lanes
        at[COUNT] = sizes[1]
        at[STRIDE] = sizes[5]
        at[DIMENSIONS] = sizes[2]
        at[POINTS] = swarm * sizes[5] * sizes[2]
        at[VALUES] = swarm * sizes[1]
        at[MARKED] = swarm * MARKS * sizes[2]
        rows = swarm * picks_a_swarm
        books = scratch(np.float64, BOOKS)
        for entry in range(BOOKS):
            books[entry] = all_books[swarm * BOOKS + entry]

        for _generation in range(sizes[3]):
            now = i64(books[GENERATION]) + 1
            key = subkey(subkey(seed, swarm), now)
            evaluate(at, x, data, values)
            if judge(at, now == 1, x, values, own, own_values):
                picks[rows + CONTESTS * lanes] = now
            if sizes[0] == APSO:
                measure_remoteness(at, box, x, remoteness)
            lowest = winner(at, values, 1.0, rows + _LOWEST * lanes, picks, gate)
            value = values[at[VALUES] + lowest]
            best_improved = now == 1 or value < books[BEST]
            if best_improved:
                books[BEST] = value
                mark(at, i64(BEST), lowest, x, marks)

            order = i64(CARRY_ON)
            tried = i64(BEST)  # the mark that the worst particle goes to, if it is another
            if sizes[0] == APSO:
                least = remoteness[
                    at[VALUES] + winner(at, remoteness, 1.0, rows + _CENTRAL * lanes, picks, gate)
                ]
                most = remoteness[
                    at[VALUES] + winner(at, remoteness, -1.0, rows + _REMOTE * lanes, picks, gate)
                ]
                factor = (remoteness[at[VALUES] + lowest] - least) / max(most - least, 1e-300)
                adapt(books, factor, subkey(key, 0))
                if books[STATE] == CONVERGING:
                    tried = i64(_PROBE)
                    spread = max(1.0 - 0.9 * f64(now) / f64(sizes[4]), 0.1)
                    perturb_best(at, tried, spread, subkey(key, 1), box, marks)
            if sizes[0] == ALC:
                if books[TRIAL] == 1:
                    _note(books, values[at[VALUES] + i64(books[JUMPER])])
                guide_improved = now == 1 or value < _guide_value(books)
                if guide_improved:
                    _note(books, value)
                    mark(at, i64(books[GUIDE]), lowest, x, marks)
                order = age(books, best_improved, picks[rows + CONTESTS * lanes] == now, guide_improved)
                if order == CHALLENGE:
                    tried = i64(books[GUIDE])
                    draw_challenger(at, books, subkey(key, 1), box, marks)
            if tried != BEST:
                books[JUMPER] = winner(at, values, -1.0, rows + _HIGHEST * lanes, picks, gate)
            meet(gate)

            if order == CHALLENGE:
                copy_points(at, x, kept_x)
                copy_points(at, v, kept_v)
            if order == RESTORE:
                copy_points(at, kept_x, x)
                copy_points(at, kept_v, v)
            move(at, books, subkey(key, 2), box, marks, own, x, v)
            if tried != BEST:
                jump(at, i64(books[JUMPER]), tried, marks, x)
            books[GENERATION] = now
            meet(gate)

        if at[LANE] == 0:
            for entry in range(BOOKS):
                all_books[swarm * BOOKS + entry] = books[entry]

    return run


@helper
def _guide_value(books: Numbers) -> f64:
    """By fixed indices, so that the books can stay in registers."""
    return books[1] if books[GUIDE] == 1 else books[2]


@helper
def _note(books: Numbers, guide_value: f64) -> None:
    if books[GUIDE] == 1:
        books[1] = guide_value
    else:
        books[2] = guide_value

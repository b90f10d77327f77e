"""What the lanes of a swarm do to its particles and marked points.

`at` says where a lane works. Coordinate d of particle p is at `at[POINTS] + d * at[STRIDE] + p`, so that
both a CPU's vectors and a GPU's lanes run along the particles. `box` holds each dimension's low and high,
and after those the reciprocal of each width.
"""

import numpy as np

from imgpipe.compute import helper, kernel
from imgpipe.compute.language import Ints, Numbers, f64, fused, i64, scratch, u32, u64
from imgpipe.swarm.chance import normal, pair, share, subkey, uniform
from imgpipe.swarm.rules import BEST, GUIDE, GUIDE_PULL, INERTIA, LEADER, OWN_PULL, SPEED

LANE, LANES, COUNT, STRIDE, DIMENSIONS, POINTS, VALUES, MARKED, PLACES = range(9)
NEIGHBOURS = 24  # in a larger swarm, a particle's mean distance is taken to this many
_REBOUND = -0.5  # of its speed, at a bound


@kernel(grain=1 << 12)
def scatter(
    swarm: int, d: int, p: int, stride: int, dimensions: int, seed: u64, box: Numbers, x: Numbers
) -> None:
    place = uniform(subkey(subkey(subkey(seed, swarm), -1), d), p)
    inside = box[2 * d] + place * (box[2 * d + 1] - box[2 * d])
    x[(swarm * dimensions + d) * stride + p] = min(inside, box[2 * d + 1])


@helper
def judge(at: Ints, is_first: bool, x: Numbers, values: Numbers, own: Numbers, own_values: Numbers) -> bool:
    """Keep each particle's own best point. NaN ranks last. True if any has improved."""
    improved = False
    for p in range(at[LANE], at[COUNT], at[LANES]):
        value = values[at[VALUES] + p]
        if value != value:
            value = np.inf
            values[at[VALUES] + p] = value
        if is_first or value < own_values[at[VALUES] + p]:
            improved = True
            own_values[at[VALUES] + p] = value
            for d in range(at[DIMENSIONS]):
                own[at[POINTS] + d * at[STRIDE] + p] = x[at[POINTS] + d * at[STRIDE] + p]
    return improved


@helper
def measure_remoteness(at: Ints, box: Numbers, x: Numbers, remoteness: Numbers) -> None:
    """The mean distance to the others, in shares of the box. `x` is padded, so every pass is as long."""
    squares = scratch(np.float64, NEIGHBOURS)
    gaps = scratch(np.float64, NEIGHBOURS)
    others = min(at[COUNT], i64(NEIGHBOURS))
    for p in range(at[LANE], at[COUNT], at[LANES]):
        for other in range(NEIGHBOURS):
            squares[other] = 0
        for d in range(at[DIMENSIONS]):
            row = at[POINTS] + d * at[STRIDE]
            here = x[row + p]
            scale = box[2 * at[DIMENSIONS] + d]
            for other in range(NEIGHBOURS):
                gap = (x[row + other] - here) * scale
                squares[other] = fused(gap, gap, squares[other])
        for other in range(NEIGHBOURS):
            gaps[other] = np.sqrt(squares[other])
        total = f64(0)
        for other in range(others):
            total += gaps[other]
        remoteness[at[VALUES] + p] = total / f64(others - i64(p < NEIGHBOURS))


@helper
def mark(at: Ints, which: i64, p: i64, x: Numbers, marks: Numbers) -> None:
    for d in range(at[LANE], at[DIMENSIONS], at[LANES]):
        marks[at[MARKED] + which * at[DIMENSIONS] + d] = x[at[POINTS] + d * at[STRIDE] + p]


@helper
def perturb_best(at: Ints, which: i64, spread: f64, key: u64, box: Numbers, marks: Numbers) -> None:
    chosen = i64(uniform(key, 0) * f64(at[DIMENSIONS]))
    for d in range(at[LANE], at[DIMENSIONS], at[LANES]):
        place = marks[at[MARKED] + BEST * at[DIMENSIONS] + d]
        if d == chosen:
            place += (box[2 * d + 1] - box[2 * d]) * spread * normal(subkey(key, 1))
        marks[at[MARKED] + which * at[DIMENSIONS] + d] = min(max(place, box[2 * d]), box[2 * d + 1])


@helper
def draw_challenger(at: Ints, books: Numbers, key: u64, box: Numbers, marks: Numbers) -> None:
    """The leader, with each dimension redrawn with a chance of one in their number, and at least one."""
    chance = 1.0 / f64(at[DIMENSIONS])
    forced = i64(uniform(key, -1) * f64(at[DIMENSIONS]))
    for d in range(at[DIMENSIONS]):
        if uniform(key, 2 * d) < chance:
            forced = i64(d)
    for d in range(at[LANE], at[DIMENSIONS], at[LANES]):
        place = marks[at[MARKED] + i64(books[LEADER]) * at[DIMENSIONS] + d]
        if d == forced or uniform(key, 2 * d) < chance:
            place = min(box[2 * d] + uniform(key, 2 * d + 1) * (box[2 * d + 1] - box[2 * d]), box[2 * d + 1])
        marks[at[MARKED] + i64(books[GUIDE]) * at[DIMENSIONS] + d] = place


@helper
def copy_points(at: Ints, source: Numbers, target: Numbers) -> None:
    for d in range(at[DIMENSIONS]):
        for p in range(at[LANE], at[COUNT], at[LANES]):
            target[at[POINTS] + d * at[STRIDE] + p] = source[at[POINTS] + d * at[STRIDE] + p]


@helper
def move(
    at: Ints, books: Numbers, key: u64, box: Numbers, marks: Numbers, own: Numbers, x: Numbers, v: Numbers
) -> None:
    for d in range(at[DIMENSIONS]):
        row = at[POINTS] + d * at[STRIDE]
        low = box[2 * d]
        high = box[2 * d + 1]
        limit = books[SPEED] * (high - low)
        guide = marks[at[MARKED] + i64(books[GUIDE]) * at[DIMENSIONS] + d]
        row_key = u32(subkey(key, d))
        for p in range(at[LANE], at[STRIDE], at[LANES]):  # the padding too, so that all vectors are whole
            bits = pair(row_key, p)
            here = x[row + p]
            speed = books[INERTIA] * v[row + p] + books[OWN_PULL] * share(bits) * (own[row + p] - here)
            speed += books[GUIDE_PULL] * share(u32(bits >> u32(16))) * (guide - here)
            speed = min(max(speed, -limit), limit)
            there = min(max(here + speed, low), high)
            x[row + p] = there
            v[row + p] = speed if there == here + speed else _REBOUND * speed


@helper
def jump(at: Ints, p: i64, which: i64, marks: Numbers, x: Numbers) -> None:
    """A particle tries a marked point in place of its own move, so that this costs no extra evaluation."""
    if p & (at[LANES] - 1) == at[LANE]:
        for d in range(at[DIMENSIONS]):
            x[at[POINTS] + d * at[STRIDE] + p] = marks[at[MARKED] + which * at[DIMENSIONS] + d]

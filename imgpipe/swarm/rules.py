"""How each variant steers its swarm between generations. A swarm's books hold the numbers named here."""

import numpy as np

from imgpipe.compute import helper
from imgpipe.compute.language import Numbers, f32, f64, i64, u64
from imgpipe.compute.maths import exp2
from imgpipe.swarm.chance import uniform

PSO, APSO, ALC = range(3)
# A swarm marks three points: the best so far, and two for a leader and a challenger, who can swap roles.
# The books start with their values.
BEST, MARKS = 0, 3
GENERATION, INERTIA, OWN_PULL, GUIDE_PULL, SPEED, GUIDE, JUMPER = range(MARKS, 10)
STATE, LEADER, AGE, LIFESPAN, TRIAL, BOOKS = range(10, 16)
CONVERGING, EXPLOITING, EXPLORING, JUMPING = range(4)
CARRY_ON, CHALLENGE, RESTORE = range(3)
_FIRST_LIFESPAN, _TRIAL_GENERATIONS = 60, 2
_SLOPE = -2.6 * np.log2(np.e).item()


def opening_books(method: int) -> np.ndarray:
    books = np.zeros(BOOKS)
    books[:MARKS] = np.inf
    books[[INERTIA, OWN_PULL, GUIDE_PULL, SPEED, GUIDE]] = {
        PSO: (0.72984, 1.49618, 1.49618, 1, BEST),
        APSO: (0.9, 2, 2, 0.2, BEST),
        ALC: (0.4, 2, 2, 0.5, 1),
    }[method]
    books[[STATE, LEADER, LIFESPAN]] = EXPLORING, 1, _FIRST_LIFESPAN
    return books


@helper
def _next_state(state: i64, factor: f64) -> i64:
    if factor < 0.2 or (factor < 0.3 and state == CONVERGING):
        return i64(CONVERGING)
    if factor < 0.4 or (factor < 0.6 and state < EXPLORING):
        return i64(EXPLOITING)
    if factor < 0.7 or (factor < 0.8 and state == EXPLORING):
        return i64(EXPLORING)
    return i64(JUMPING)


@helper
def adapt(books: Numbers, factor: f64, key: u64) -> None:
    """APSO (Zhan 2009). `factor` is 0 if the best particle is the most central, and 1 if the most remote."""
    state = _next_state(i64(books[STATE]), factor)
    step = 0.05 + 0.05 * uniform(key, 0)
    if state < EXPLORING:
        step *= 0.5
    own = books[OWN_PULL] + (-step if state == JUMPING else step)
    guide = books[GUIDE_PULL] + (step if state == CONVERGING or state == JUMPING else -step)  # noqa: SIM109
    own = min(max(own, 1.5), 2.5)
    guide = min(max(guide, 1.5), 2.5)
    shrink = min(4.0 / (own + guide), 1.0)
    books[STATE] = state
    books[OWN_PULL] = own * shrink
    books[GUIDE_PULL] = guide * shrink
    books[INERTIA] = 1.0 / (1.0 + 1.5 * f64(exp2(f32(_SLOPE * factor))))


@helper
def age(books: Numbers, best_improved: bool, any_improved: bool, guide_improved: bool) -> i64:
    """ALC-PSO (Chen 2013). Returns what the swarm must do next."""
    if books[TRIAL] == 0:
        books[AGE] += 1.0
        if best_improved or any_improved:
            books[LIFESPAN] += 2.0 if best_improved else 1.0
        elif not guide_improved:
            books[LIFESPAN] -= 1.0
        if books[AGE] < books[LIFESPAN]:
            return i64(CARRY_ON)
        books[TRIAL] = 1
        books[GUIDE] = MARKS - books[LEADER]
        return i64(CHALLENGE)
    if any_improved:
        books[LEADER] = books[GUIDE]
        books[AGE] = 0
        books[LIFESPAN] = _FIRST_LIFESPAN
        books[TRIAL] = 0
    elif books[TRIAL] < _TRIAL_GENERATIONS:
        books[TRIAL] += 1.0
    else:
        books[GUIDE] = books[LEADER]
        books[AGE] = books[LIFESPAN] - 1.0
        books[TRIAL] = 0
        return i64(RESTORE)
    return i64(CARRY_ON)

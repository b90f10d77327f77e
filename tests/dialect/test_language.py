"""Users' code means the same on both devices: what Python gives, or where Python has no answer, NumPy."""

import math
import re
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import imgpipe
from imgpipe import ImgpipeError
from imgpipe.compute import to_host
from tests.dialect.generating import RandomProgram, defined

WHOLE = [
    "a + b",
    "a - b",
    "a * b",
    "a // b",
    "a % b",
    "a & b",
    "a | b",
    "a ^ b",
    "a << b",
    "a >> b",
    "~a",
    "-a",
]
WHOLE += ["abs(a)", "a // 8", "a % 8", "a // 7", "a % 7", "a << 9", "a >> 3", "a**3", "a ** (b & 127)"]
WHOLE += ["a < b", "a == b", "np.uint8(a)", "np.int32(a)", "np.sign(a)", "np.minimum(a, b)"]
WHOLE += ["np.bitwise_count(a)"]
REAL = ["a + b", "a - b", "a * b + a", "a / b", "a % b", "a * 0.1", "a * 3", "a**2", "-a", "abs(a)", "a <= b"]
REAL += ["np.minimum(a, b)", "np.maximum(a, b)", "np.sqrt(a)", "np.floor(a)", "np.ceil(a)", "np.rint(a)"]
REAL += ["np.trunc(a)", "np.isnan(a)", "np.isfinite(a)", "np.isinf(a)", "np.sign(a)", "np.float32(a)"]
AS_PYTHON = ["min(a, b)", "max(a, b)", "a or b", "a and b", "not a", "a if a > b else b", "0 < a <= b"]
AS_PYTHON += ["(a > 0) + (b > 0)", "bool(a) ^ bool(b)"]
MATHS = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "tan", "arcsin", "arccos", "arctan"]
MATHS = [f"np.{name}(a)" for name in (*MATHS, "sinh", "cosh", "tanh")]
MATHS += ["a**b", "np.arctan2(a, b)", "np.hypot(a, b)", "np.fmod(a, b)", "a**-2", "a**2.5"]


@cache
def all_of(*expressions):
    return imgpipe.kernel(defined(f"def every(a, b):\n    return {', '.join(expressions)},"))


def pairs(dtype):
    if np.dtype(dtype).kind == "f":
        edges = [0.0, -0.0, 1.0, -1.0, 0.5, -3.0, 2.0**-140, math.inf, -math.inf, math.nan]
        numbers = st.floats(width=8 * np.dtype(dtype).itemsize) | st.sampled_from(edges)
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        numbers = st.integers(least, most) | st.sampled_from(
            [n for n in (least, most, -1, 0, 1, 63, 64) if n >= least]
        )
    return st.lists(st.tuples(numbers, numbers), min_size=1, max_size=40).map(
        lambda rows: np.array(rows, dtype).T
    )


def results(expressions, put, a, b):
    return zip(expressions, map(to_host, all_of(*expressions)(put(a.copy()), put(b.copy()))), strict=True)


def with_numpy(expression, a, b):
    with np.errstate(all="ignore"):
        return eval(expression, {"np": np, "a": a, "b": b})


@pytest.mark.parametrize("dtype", ["u1", "i4", "u4", "i8", "u8"])
@given(data=st.data())
def test_integers_have_64_bits(put, dtype, data):
    a, b = data.draw(pairs(dtype))
    wide = np.uint64 if dtype == "u8" else np.int64
    for expression, found in results(WHOLE, put, a, b):
        assert found.tolist() == with_numpy(expression, a.astype(wide), b.astype(wide)).tolist(), expression


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@given(data=st.data())
def test_floats_round_as_numpy_does_and_keep_their_type(put, dtype, data):
    a, b = data.draw(pairs(dtype))
    for expression, found in results(REAL + ["a // b"] * (dtype == "f8"), put, a, b):
        np.testing.assert_array_equal(found, with_numpy(expression, a, b), expression, strict=True)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@given(data=st.data())
def test_choices_and_truth_are_pythons(put, dtype, data):
    a, b = data.draw(pairs(dtype))
    for expression, found in results(AS_PYTHON, put, a, b):
        expected = [eval(expression, {"a": x, "b": y}) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        np.testing.assert_array_equal(found, expected, expression)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@given(data=st.data())
def test_maths_is_right_to_a_few_last_digits(put, dtype, data):
    a, b = data.draw(pairs(dtype))
    limits = np.finfo(dtype)
    a, b = (
        np.where(abs(each) > limits.max / 2, each / 4, each) for each in (a, b)
    )  # a last digit may overflow
    for expression, found in results(MATHS, put, a, b):
        with np.errstate(over="ignore"):
            expected = with_numpy(expression, a.astype(float), b.astype(float)).astype(dtype)
        np.testing.assert_allclose(
            found, expected, 4 * limits.eps, limits.tiny, err_msg=expression, strict=True
        )


@given(pairs("f8"))
def test_a_float_becomes_the_nearest_whole_number_that_fits(put, numbers):
    def fitted(value, how, least=-(2**63), most=2**63 - 1):
        return 0 if math.isnan(value) else how(max(min(value, most), least))

    ways = {"int(a)": int, "round(a)": round, "math.floor(a)": math.floor, "math.ceil(a)": math.ceil}
    for expression, found in results([*ways, "np.uint64(a)"], put, *numbers):
        limits = () if expression in ways else (0, 2**64 - 1)
        assert found.tolist() == [fitted(x, ways.get(expression, int), *limits) for x in numbers[0].tolist()]


@given(pairs("i8"))
def test_signed_and_unsigned_compare_by_value(put, numbers):
    a, b = numbers[0], numbers[1].astype(np.uint64)
    for expression, found in results(["a < b", "b <= a", "a == b", "b > -1"], put, a, b):
        assert found.tolist() == with_numpy(expression, a, b).tolist(), expression


def test_constants_fold_to_what_the_code_would_give(put):
    cases = (
        "-7 // 2",
        "7 % -3",
        "1 / 0",
        "2**-2",
        "(-1) ** 99",
        "-5 >> 70",
        "np.uint8(300)",
        "int(-2.5)",
        "True + True",
    )
    found = [value.item() for _, value in results(cases, put, np.zeros(1), np.zeros(1))]
    assert found == [-4, -2, math.inf, 0.25, -1, -1, 44, -2, 2]


def test_a_variable_has_the_widest_type_that_it_is_given(put):
    @imgpipe.kernel
    def mean(value):
        total = 0
        for n in range(3):
            total += value / (n + 1)
        double: float = 1  # a name that C++ keeps for itself
        return total * double

    values = np.float32([0.3, 7])
    np.testing.assert_array_equal(to_host(mean(put(values))), mean.function(values), strict=True)


# LLVM 22 miscompiles the conditional swaps of 17 and 98, unless their loads are pinned.
@pytest.mark.parametrize(
    ("seed", "oblivious"), [(0, False), (1, False), (2, False), (3, True), (17, True), (98, True)]
)
def test_a_random_program_does_what_python_does(put, seed, oblivious):
    function = defined(RandomProgram(seed, oblivious).text)
    lists = np.random.default_rng(seed).integers(-50, 50, (2, 70, 6))
    a, b = lists.tolist()
    returned = [function(x, y, seed) for x, y in zip(a, b, strict=True)]
    batches = put(lists[0].copy()), put(lists[1].astype(np.int16))
    found = imgpipe.bulk(function)(*batches, seed)
    assert [each.tolist() for each in batches] == [a, b]
    assert list(zip(*(each.tolist() for each in found), strict=True)) == returned


def test_helpers_tuples_and_loops_over_things(put):
    weights, steps = np.array([[1, 2], [3, 4]]), [(0, 1), (1, -1)]

    def first_above(row, level=2):
        for place, value in enumerate(row):
            if value > level:
                return place, value
        return -1, 0

    def mixture(item):
        total, (height, _) = 0, item.shape
        for row in reversed(item):
            place, value = first_above(row, level=5)
            total = 10 * total + place * value + first_above(row)[0]
        for y, x in steps:
            total += weights[y, x] * item[y][x] * weights.shape[0]
        total = again = total + 1
        pair = total, again
        pair: tuple = pair[1] * 2, pair[0]
        total, j = pair[0] - pair[1], height - 1
        while j >= 0 and item[j, 0] < 8:  # which must not look at item[-1]
            j -= 1
        return total, j, max(divmod(total, 7))

    batch = np.random.default_rng(0).integers(0, 10, (50, 3, 4))
    found = imgpipe.bulk(mixture)(put(batch))
    np.testing.assert_array_equal(np.transpose(list(map(to_host, found))), list(map(mixture, batch)))


def test_a_changed_global_takes_effect(put):
    @imgpipe.kernel
    def scaled(value):
        return value * gain

    for gain in 2, 2.0, 3:
        np.testing.assert_array_equal(to_host(scaled(put(np.arange(3)))), np.arange(3) * gain, strict=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x = ~(a[0] > 0)", "Write 'not'"),
        ("x = a[1:]", "slice"),
        ("x = a + 1", "Index it"),
        ("x = a[a[0]]", "index must be a whole number"),
        ("x = a[0] & 1", "takes whole numbers"),
        ("x = a[0, 0]", "2 indices"),
        ("x = [v for v in a]", "cannot use '[v for"),
        ("x = a.sum()", "cannot use '.sum'"),
        ("x = np.sort(a)", "'np.sort' is not among"),
        ("x = np.sqrt(a[0], 2)", "does not take these"),
        ("x = missing", "'missing' is not defined"),
        ("x = TABLE[0]", "named in `shared=`"),
        ("x = 2**64", "does not fit in 64 bits"),
        ("x = 7 ** 10**12", "does not fit in 64 bits"),
        ("x = np.zeros(int(a[0]))", "must follow from constants"),
        ("x = np.zeros(10_000)", "16 KiB"),
        ("x = y; y = 1", "'y' may have no value"),
        ("x = 'text'", "cannot use"),
        ("print(a)", "'print' is not among"),
        ("assert a[0]", "cannot use 'assert'"),
        ("x, y = a", "cannot be assigned"),
        ("for x in 3: pass", "can loop over"),
        ("b = np.zeros(3)\n    for i in range(2): a, b = b, a", "a different array"),
        ("if a[0]: y = 1\n    x = y", "'y' may have no value"),
    ],
)
def test_the_rest_is_refused_with_its_line(put, line, cause):
    function = imgpipe.bulk(defined(f"def wrong(a):\n    a[0] = 1\n    {line}", TABLE=np.zeros(999)))
    where, last = 3 + line.count("\n"), line.rpartition("\n")[2].strip()
    with pytest.raises(ImgpipeError, match=rf"line {where}: .*{re.escape(cause)}.*\n +{re.escape(last)}$"):
        function(put(np.zeros((2, 3))))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a[a[0]] = 0", "outside an axis of length 3"),
        ("a[-a[0] - 1] = 0", "outside an axis of length 3"),
        ("while a[a[1]] != 99: a[1] += 1", "outside an axis"),
        ("a[1] = 2 ** -a[0]", "negative power"),
        ("for i in range(0, 2, a[0] - 3): pass", "step of 0"),
    ],
)
def test_a_fault_while_running_names_its_line(put, line, cause):
    batch = np.zeros((100, 3), int)
    batch[77, 0] = 3
    with pytest.raises(ImgpipeError, match=f"line 2: .*{cause}"):
        imgpipe.bulk(defined(f"def wrong(a):\n    {line}"))(put(batch))


def test_code_past_the_limits_is_refused():
    def endless(a):
        return endless(a)

    def partial(a):
        if a > 0:
            return 1

    doubling = defined("def f(a):\n    return a")
    for _ in range(30):
        doubling = defined("def f(a):\n    return g(a) + g(a)", g=doubling)
    nested = "".join(f"{'    ' * n}for i{n} in range(2):\n" for n in range(1, 20))
    deep = defined(f"def f(a):\n{nested}{'    ' * 20}a += 1\n    return a")
    for function, cause in (
        (endless, "calls itself"),
        (partial, "every path"),
        (doubling, "10,000"),
        (deep, "deeply"),
    ):
        with pytest.raises(ImgpipeError, match=cause):
            imgpipe.kernel(function)(np.zeros(2))
    with pytest.raises(ImgpipeError, match="written with def"):
        imgpipe.kernel(lambda a: a)


def test_cached_code_runs_without_the_compiler(tmp_path):
    (tmp_path / "use.py").write_text(
        "import math, sys, imgpipe, numpy as np\n@imgpipe.kernel\ndef f(a, b):\n"
        f"    return {', '.join(MATHS)}, math.erf(a), a // b\n"
        "print([f(x, x)[-2].round(3).tolist() for x in (np.ones(1), np.ones(1, 'f'))][0],"
        "'numba' in sys.modules)"
    )
    runs = [subprocess.check_output([sys.executable, tmp_path / "use.py"], text=True) for _ in range(2)]
    assert runs[1] == "[0.843] False\n"

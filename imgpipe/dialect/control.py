"""Rewrite a user's statements. Helpers are written out in place, so all becomes one block of code."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from imgpipe.dialect.arrays import Items, View, element
from imgpipe.dialect.definitions import Definition
from imgpipe.dialect.expressions import SYMBOLS, Expressions, known_value
from imgpipe.dialect.numbers import (
    MOST,
    Kind,
    Number,
    RefusalError,
    as_number,
    as_whole,
    constant,
    converted,
    either,
    whole,
)
from imgpipe.dialect.operators import binary, opposite
from imgpipe.dialect.program import Program, Statement, statements

State = dict[str, Any]  # the value of each name, at one point in the code
_RESULT = "return"
_UNKNOWN_TRIPS, _MOST_LIKELY_TRIPS = 16, 4096  # for judging how much work a loop is


@dataclass
class _Loop:
    breaks: list[State] = field(default_factory=list)
    continues: list[State] = field(default_factory=list)


@dataclass
class _Sequence:
    """What a `for` goes through: a range, and the target's value for each number in it."""

    start: Number
    stop: Number
    step: Number
    item: Callable[[Number], Any] = lambda counter: counter


class Function(Expressions):
    """One call of a user's function."""

    def __init__(self, program: Program, definition: Definition, path: tuple[Any, ...] = ()) -> None:
        super().__init__(program, definition)
        self._path = path  # the calls that led here
        self._loops: list[_Loop] = []
        self._returns: list[State] = []
        self._has_returned = ""  # the flag that takes a `return` out of loops

    def inline(self, helper: Definition, node: ast.Call, given: list[Any], named: dict[str, Any]) -> Any:
        try:
            bound = helper.signature.bind(*given, **named).arguments
        except TypeError as error:
            raise RefusalError(f"The call of {helper.source.name} is wrong: {error}.") from None
        defaults = {name: known_value(each.default) for name, each in helper.signature.parameters.items()}
        call = Function(self.program, helper, (*self._path, node.end_lineno, node.end_col_offset))
        return call.run(defaults | bound)

    def run(self, arguments: dict[str, Any]) -> Any:
        """Emit its code. Gives what it returns, or None."""
        tree = self.definition.source.tree
        with self.at_line(tree):
            if tree.args.vararg or tree.args.kwarg:
                raise RefusalError("A kernel must name each of its arguments.")
            for name, value in arguments.items():
                self.names[name] = self._kept(name, value)
            if any(isinstance(node, ast.Return) and node is not tree.body[-1] for node in ast.walk(tree)):
                self._has_returned = self.program.copy(Number("False", Kind.BOOL)).code
            with self.program.nested() as body:
                ends = [*([self.names] if self._block(tree.body) else []), *self._returns]
            if self._has_returned:
                body = [Statement("while True", [*body, Statement("break")])]
            self.program.block += body
            result = self._joined(ends).get(_RESULT)
            if result is None and any(_RESULT in end for end in ends):
                raise RefusalError("It must return as many numbers on every path.")
        return result

    def _block(self, nodes: Sequence[ast.stmt]) -> bool:
        """Whether its end can be reached."""
        for node in nodes:
            with self.at_line(node):
                if not self._statement(node):
                    return False
        return True

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                self._assign_all(targets, self.value(value))
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign_all([target], self.value(value))
            case ast.AugAssign(ast.Subscript() as target, operator, value) if type(operator) in SYMBOLS:
                place = self._place(target)
                old = as_number(place if place.shape else place.load(self.program))
                place.store(
                    self.program, binary(self.program, SYMBOLS[type(operator)], old, self.number(value))
                )
            case ast.AugAssign(target, operator, value):
                self._assign(target, self.value(ast.copy_location(ast.BinOp(target, operator, value), node)))
            case ast.If():
                return self._if(node)
            case ast.For(orelse=[]) | ast.While(orelse=[]):
                return self._loop(node)
            case ast.Break() | ast.Continue():
                loop, is_break = self._loops[-1], isinstance(node, ast.Break)
                (loop.breaks if is_break else loop.continues).append(dict(self.names))
                self.program.emit("break" if is_break else "continue")
                return False
            case ast.Return(value):
                if value and not (isinstance(value, ast.Constant) and value.value is None):
                    self.names[_RESULT] = self._kept(_RESULT, self.value(value))
                self._returns.append(dict(self.names))
                if self._has_returned:
                    self.program.emit(*[f"{self._has_returned} = True"] * bool(self._loops), "break")
                return False
            case ast.For() | ast.While():
                raise RefusalError("In a kernel, a loop cannot have an 'else'.")
            case _:
                raise RefusalError(f"A kernel cannot use '{ast.unparse(node).split()[0].rstrip(':')}'.")
        return True

    def _assign_all(self, targets: list[ast.expr], value: Any) -> None:
        """The value may be made of the variables that it goes to."""
        value = self._snapshot(value) if isinstance(value, Items) or targets[1:] else value
        for target in targets:
            self._assign(target, value)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = self._kept(name, value)
            case ast.Subscript():
                self._place(target).store(self.program, value)
            case ast.Tuple(targets) | ast.List(targets) if getattr(value, "shape", ())[:1] == (len(targets),):
                parts = [element(self.program, value, [constant(n)]) for n in range(len(targets))]
                for each, part in zip(targets, parts, strict=True):
                    self._assign(each, part)
            case _:
                raise RefusalError(f"This value cannot be assigned to '{ast.unparse(target)}'.")

    def _place(self, target: ast.Subscript) -> View:
        array = self.value(target.value)
        if not isinstance(array, View):
            raise RefusalError(
                "Only an item of a batch or an array from np.zeros can be changed. Return the value."
            )
        return array.part(self.program, self.indices(target.slice))

    def _snapshot(self, value: Any) -> Any:
        if isinstance(value, Items):
            return Items(map(self._snapshot, value))
        if isinstance(value, View):
            return replace(value, offset=self.program.copy(value.offset))
        return self.program.copy(value) if isinstance(value, Number) else value

    def _kept(self, key: Any, value: Any) -> Any:
        """Put it in that variable."""
        if isinstance(value, Items):
            return Items(self._kept((key, n), part) for n, part in enumerate(value))
        if not isinstance(value, Number):
            return self._snapshot(value)
        variable = self.program.variable((self._path, key), value.kind)
        value = converted(value, variable.kind)
        self.program.emit(f"{variable.code} = {value.code}")
        return value if value.is_constant else value._replace(code=variable.code)

    def _merged(self, key: Any, values: list[Any], forget: bool = False) -> Any:
        """What a variable holds, if it is one of these. None if that cannot be said."""
        first = values[0]
        if not forget and all(value is first for value in values):
            return first
        if all(isinstance(value, Number) for value in values):
            variable = self.program.variable((self._path, key), first.kind)
            return (
                variable if forget else either(variable.code, *(converted(v, variable.kind) for v in values))
            )
        if all(isinstance(value, Items) and len(value) == len(first) for value in values):
            parts = [self._merged((key, n), [v[n] for v in values], forget) for n in range(len(first))]
            return None if any(part is None for part in parts) else Items(parts)
        return None

    def _joined(self, states: list[State]) -> State:
        shared = [name for name in (states[0] if states else ()) if all(name in state for state in states)]
        merged = {name: self._merged(name, [state[name] for state in states]) for name in shared}
        return {name: value for name, value in merged.items() if value is not None}

    def _if(self, node: ast.If) -> bool:
        condition = self.truth(node.test)
        if condition.is_constant:
            return self._block(node.body if condition.value else node.orelse)
        before, blocks, ends = self.names, [], []
        for branch in node.body, node.orelse:
            self.names = dict(before)
            with self.program.nested() as block:
                ends += [self.names] if self._block(branch) else []
            blocks.append(block)
        self.program.emit(Statement(f"if {condition.code}", blocks[0], blocks[1]))
        self.names = self._joined(ends)
        return bool(ends)

    def _loop(self, node: ast.For | ast.While) -> bool:
        sequence = self._sequence(node.iter) if isinstance(node, ast.For) else None
        if sequence and _trips(sequence) == 0:
            return True
        before, loop, returns = self.names, _Loop(), len(self._returns)
        changing = {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        entry = before | {
            name: self._merged(name, [before[name]], True) for name in before if name in changing
        }
        entry = {name: value for name, value in entry.items() if value is not None}
        self.names = dict(entry)
        self._loops.append(loop)
        with self.program.nested() as body:
            if isinstance(node, ast.For) and sequence:
                head, counter = self._range(sequence)
                self._assign(node.target, sequence.item(counter))
            elif isinstance(node, ast.While):
                head, condition = "while True", self.truth(node.test)
                if not condition.value:
                    self.program.emit(Statement(f"if {opposite(condition).code}", statements("break")))
                    loop.breaks.append(entry)
            laps = [*([self.names] if self._block(node.body) else []), *loop.continues]
        self._loops.pop()
        if lost := sorted(entry.keys() - self._joined([entry, *laps]).keys()):
            raise RefusalError(f"'{lost[0]}' must hold as many numbers each time round this loop.")
        trips = sequence and _trips(sequence)
        self.program.emit(Statement(head, body, trips=trips or _likely_trips(sequence)))
        if len(self._returns) > returns:
            self.program.emit(Statement(f"if {self._has_returned}", statements("break")))
        ends = loop.breaks + (laps + [before] * (not trips) if sequence else [])
        self.names = self._joined(ends)
        return bool(ends)

    def _sequence(self, node: ast.expr) -> _Sequence:
        program, zero, one = self.program, constant(0), constant(1)
        function = self.value(node.func) if isinstance(node, ast.Call) and not node.keywords else None
        given = node.args if isinstance(node, ast.Call) else []
        if function is range and 1 <= len(given) <= 3:
            bounds = [program.copy(as_whole(self.value(each), "A range's bound")) for each in given]
            start, stop, step = [*([zero] * (len(bounds) == 1)), *bounds, one][:3]
            if step.low <= 0 <= step.high:
                program.fail_if(f"{step.code} == 0", "A range had a step of 0.")
            return _Sequence(start, stop, step if step.value != 0 else one)
        if function in (enumerate, reversed) and len(given) == 1:
            inner = self._sequence(given[0])
            if inner.step.value != 1:
                raise RefusalError("In a kernel, this takes only a step of 1. Write it as one range.")
            if function is enumerate:
                return replace(
                    inner, item=lambda n: Items([binary(program, "-", n, inner.start), inner.item(n)])
                )
            last, end = (binary(program, "-", bound, one) for bound in (inner.stop, inner.start))
            return _Sequence(last, end, constant(-1), inner.item)
        array = self._snapshot(self.value(node))
        if not (isinstance(array, Items | View) and array.shape):
            raise RefusalError("A kernel can loop over a range, a tuple or an array.")
        return _Sequence(zero, constant(array.shape[0]), one, lambda n: element(program, array, [n]))

    def _range(self, sequence: _Sequence) -> tuple[str, Number]:
        start, stop, step, name = sequence.start, sequence.stop, sequence.step, self.program.fresh()
        low = start.low if step.low > 0 else min(start.low, stop.low + 1)
        high = start.high if step.high < 0 else max(start.high, stop.high - 1)
        if (trips := _trips(sequence)) and trips <= MOST:
            low, high = sorted((start.value, start.value + (trips - 1) * step.value))
        elif step.low > 0:
            high = max(low, stop.high - 1)
        return f"for {name} in range({start.code}, {stop.code}, {step.code})", whole(name, low, high)


def _likely_trips(sequence: _Sequence | None) -> int:
    most = sequence.stop.high - sequence.start.low if sequence and sequence.step.value == 1 else 0
    return most if 1 < most <= _MOST_LIKELY_TRIPS else _UNKNOWN_TRIPS


def _trips(sequence: _Sequence) -> int | None:
    start, stop, step = sequence.start.value, sequence.stop.value, sequence.step.value
    return None if None in (start, stop, step) else max(0, -((start - stop) // step))

"""Rewrite a user's expressions."""

import ast
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from imgpipe.dialect import operators
from imgpipe.dialect.arrays import MAX_TUPLE, Items, element
from imgpipe.dialect.definitions import Definition, Unusable, dotted_name
from imgpipe.dialect.functions import FUNCTIONS, NUMBER_TYPES
from imgpipe.dialect.neighbours import Neighbours
from imgpipe.dialect.numbers import (
    Kind,
    Number,
    RefusalError,
    as_number,
    as_whole,
    chosen,
    constant,
    converted,
    either,
)
from imgpipe.dialect.program import Program, Statement
from imgpipe.errors import UsageError

_OPERATORS = "Add Sub Mult Div FloorDiv Mod Pow LShift RShift BitAnd BitOr BitXor Lt LtE Gt GtE Eq NotEq"
_SPELLINGS = "+ - * / // % ** << >> & | ^ < <= > >= == !="
SYMBOLS = {
    getattr(ast, name): symbol for name, symbol in zip(_OPERATORS.split(), _SPELLINGS.split(), strict=True)
}
_LONGEST_CODE = 200  # both compilers recurse on an expression


def known_value(value: Any) -> Any:
    """Of a Python object that is known when compiling."""
    if isinstance(value, tuple | list):
        return Items(map(known_value, value))
    return constant(value) if type(value) in NUMBER_TYPES else value


class Expressions:
    """Values are Numbers, Items, arrays, or Python objects such as functions."""

    def __init__(self, program: Program, definition: Definition) -> None:
        self.program, self.definition = program, definition
        self.names: dict[str, Any] = {}  # those that are sure to have a value here

    def inline(self, helper: Definition, node: ast.Call, given: list[Any], named: dict[str, Any]) -> Any:
        raise NotImplementedError

    @contextmanager
    def at_line(self, node: ast.AST) -> Iterator[None]:
        outer, self.program.place = self.program.place, self.definition.source.place(node)
        try:
            yield
        except RefusalError as refusal:
            raise UsageError(self.definition.source.place(node).replace("{}", str(refusal), 1)) from None
        self.program.place = outer

    def value(self, node: ast.expr) -> Any:
        with self.at_line(node):
            found = self._value(node)
            is_long = isinstance(found, Number) and len(found.code) > _LONGEST_CODE
            return self.program.copy(found) if is_long else found

    def number(self, node: ast.expr) -> Number:
        return as_number(self.value(node))

    def truth(self, node: ast.expr) -> Number:
        return converted(self.number(node), Kind.BOOL)

    def indices(self, node: ast.expr) -> list[Any]:
        found = self.value(node)
        return found if isinstance(found, Items) and found else [found]

    def _value(self, node: ast.expr) -> Any:
        program = self.program
        if (name := dotted_name(node)) in self.definition.outer:
            if isinstance(found := self.definition.outer[name], Unusable):
                raise RefusalError(f"'{name}' {found.why}.")
            return known_value(found)
        match node:
            case ast.Constant(value) if type(value) in NUMBER_TYPES:
                return constant(value)
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name(name):
                raise RefusalError(
                    f"'{name}' may have no value here, or a different array or shape depending on what ran "
                    "before. Give it one value first."
                )
            case ast.Tuple(parts) | ast.List(parts) if len(parts) <= MAX_TUPLE:
                return Items(map(self.value, parts))
            case ast.Attribute(owner, name):
                return _attribute(self.value(owner), name)
            case ast.Subscript(array, index):
                return element(program, self.value(array), self.indices(index))
            case ast.BinOp(left, operator, right) if type(operator) in SYMBOLS:
                return operators.binary(
                    program, SYMBOLS[type(operator)], self.number(left), self.number(right)
                )
            case ast.UnaryOp(operator, operand):
                return self._unary(operator, self.number(operand))
            case ast.BoolOp(operator, operands):
                return self._connected(isinstance(operator, ast.And), operands)
            case ast.Compare(left, tests, operands) if all(type(test) in SYMBOLS for test in tests):
                return self._chain(self.number(left), list(zip(tests, operands, strict=True)))
            case ast.IfExp(test, first, second):
                return self._choice(self.truth(test), lambda: self.value(first), lambda: self.value(second))
            case ast.Call(ast.Attribute(owner, "bit_length"), []):
                if not (length := as_whole(self.value(owner), "This")).is_constant:
                    raise RefusalError("In a kernel, only a constant has a bit_length.")
                return constant(length.value.bit_length())
            case ast.Call():
                return self._call(node)
            case ast.Slice():
                raise RefusalError("A kernel cannot take a slice. Loop over its indices.")
        raise RefusalError(f"A kernel cannot use '{ast.unparse(node)[:60]}'.")

    def _unary(self, operator: ast.unaryop, number: Number) -> Number:
        if isinstance(operator, ast.Not):
            return operators.opposite(number)
        if isinstance(operator, ast.UAdd):
            return converted(number, max(number.kind, Kind.INT))
        return (operators.negated if isinstance(operator, ast.USub) else operators.inverted)(
            self.program, number
        )

    def _connected(self, is_and: bool, operands: list[ast.expr]) -> Number:
        first = self.number(operands[0])
        if not operands[1:]:
            return first
        first = self.program.named(first)
        ways = [lambda: self._connected(is_and, operands[1:]), lambda: first]
        return self._choice(converted(first, Kind.BOOL), *(ways if is_and else ways[::-1]))

    def _chain(self, left: Number, rest: list[tuple[ast.cmpop, ast.expr]]) -> Number:
        (test, operand), *rest = rest
        right = self.program.named(self.number(operand)) if rest else self.number(operand)
        holds = operators.compared(self.program, SYMBOLS[type(test)], left, right)
        return (
            self._choice(holds, lambda: self._chain(right, rest), lambda: constant(False)) if rest else holds
        )

    def _choice(self, condition: Number, *ways: Callable[[], Any]) -> Any:
        """Only the way that is taken is evaluated."""
        if condition.is_constant:
            return ways[not condition.value]()
        blocks, values = [], []
        for way in ways:
            with self.program.nested() as block:
                values.append(way())
            blocks.append(block)
        must_branch = any(blocks)

        def one_of(*pair: Any) -> Any:
            if all(isinstance(each, Items) and len(each) == len(pair[0]) for each in pair):
                return Items(map(one_of, *pair))
            if not must_branch:
                return chosen(condition, *map(as_number, pair))
            kind = max(as_number(each).kind for each in pair)
            name, numbers = self.program.fresh(kind), [converted(each, kind) for each in pair]
            for block, number in zip(blocks, numbers, strict=True):
                block.append(Statement(f"{name} = {number.code}"))
            return either(name, *numbers)

        found = one_of(*values)
        if must_branch:
            self.program.emit(Statement(f"if {condition.code}", blocks[0], blocks[1]))
        return found

    def _call(self, node: ast.Call) -> Any:
        function, given = self.value(node.func), list(map(self.value, node.args))
        named = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        if isinstance(function, Definition):
            return self.inline(function, node, given, named)
        if not callable(function) or function not in FUNCTIONS:
            raise RefusalError(f"'{ast.unparse(node.func)}' cannot be called here.")
        try:
            return FUNCTIONS[function](self.program, *given, **named)
        except TypeError, AttributeError:
            raise RefusalError(
                f"In a kernel, '{ast.unparse(node.func)}' does not take these arguments."
            ) from None


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Neighbours) and name == "ndim":
        return constant(len(owner.order))
    if name in ("shape", "ndim", "size") and hasattr(owner, "at") and hasattr(owner, "shape"):
        return known_value(
            {"shape": owner.shape, "ndim": len(owner.shape), "size": math.prod(owner.shape)}[name]
        )
    if name == "dtype" and isinstance(getattr(owner, name, None), np.dtype):
        return owner.dtype.type
    raise RefusalError(
        f"A kernel cannot use '.{name}' here. An item of a batch has shape, ndim, size and dtype."
    )

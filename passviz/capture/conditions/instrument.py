"""Rewrites a function's syntax tree so that it reports the outcome of each condition to a probe.

Every probe returns its argument, and none calls `bool()` on a value, so the function does the same
things in the same order. Dynamo cannot trace a probe, so the function also keeps its original body,
and runs that when it is exported as a pattern or compiled.
"""

from __future__ import annotations

import ast
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from passviz.capture.conditions.sites import (
    ConditionSite,
    Kind,
    describe_branches,
    is_inert,
    is_logging,
    tested_names,
)

# A placeholder constant, which is replaced by the tracer object once the code is compiled.
SLOT = "the condition tracer goes here"

_IN_DYNAMO = "_passviz_in_dynamo"  # a local, since Dynamo could not load it as a constant
_Tree = TypeVar("_Tree")

_VALUES = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
_WHOLE_GRAPH = re.compile(r"graph\.nodes\b|\bfind_nodes\(")
_TAKES_FROM_WORKLIST = re.compile(r".*\.pop(left)?\(.*|next\(.*|\w+\[\w+\]")


class Instrumenter:
    """Adds condition probes to a function's syntax tree, and lists their places in `sites`."""

    def __init__(self, path: str, sites: list[ConditionSite], for_lambda: bool) -> None:
        self._path, self._sites = path, sites
        # A lambda's code must fit its existing closure, which lacks `_IN_DYNAMO`.
        self._for_lambda = for_lambda
        self._function: ConditionSite | None = None
        self._loops: tuple[ConditionSite, ...] = ()
        self._guard: ConditionSite | None = None
        # The `while` loop whose body is being instrumented.
        self._worklist: ConditionSite | None = None

    def function(self, node: ast.FunctionDef) -> None:
        site = self._site("function", node, node.name)
        site.names = frozenset(_names(node.args))
        start = 0 if ast.get_docstring(node) is None else 1
        plain = copied(node.body[start:]) or [ast.Pass()]
        with self._within(_function=site, _loops=(), _guard=None, _worklist=None):
            body = self._block(node.body[start:])
        # A generator's execution interleaves with its consumer's, so it gets no scope.
        if not any(map(_suspends, plain)):
            enter = ast.Expr(_probe("enter", site, _parameters(node.args)))
            body = [ast.Try([enter, *body], [], [], [ast.Expr(_probe("leave", site))])]
        check = ast.ImportFrom("torch.compiler", [ast.alias("is_dynamo_compiling", _IN_DYNAMO)], 0)
        node.body[start:] = [check, ast.If(_in_dynamo(), plain, body)]

    def statement(self, node: Any) -> list[ast.stmt]:
        match node:
            case ast.FunctionDef():
                self.function(node)
            case ast.ClassDef():
                for member in node.body:
                    if isinstance(member, ast.FunctionDef):
                        self.function(member)
            case ast.Global() | ast.Nonlocal():
                return [ast.Pass()]  # the original body already declares it
            case ast.Delete():
                site = self._site("do", node)
                return [ast.Expr(_probe("begin", site)), node, ast.Expr(_probe("finish", site))]
            case ast.If():
                self._if(node)
            case ast.For() | ast.While():
                self._loop(node)
                site = self._site("mark", node, "loop")
                turn = _probe("turn_begins", site)
                if isinstance(node, ast.While):
                    node.test = ast.BoolOp(ast.Or(), [turn, node.test])
                else:
                    node.body.insert(0, ast.Expr(turn))
                return [ast.Expr(_probe("loop_begins", site)), node, self._mark(node)]
            case ast.Break():
                return [self._mark(node, "break"), node]
            case ast.With():
                node.body = self._block(node.body)
            case ast.Try():
                for field in ("body", "orelse", "finalbody"):
                    setattr(node, field, self._block(getattr(node, field)))
                for handler in node.handlers:
                    kind = ast.unparse(handler.type) if handler.type else "an exception"
                    self._branch(handler, handler, f"{kind} was caught")
            case ast.Match():
                for case in node.cases:
                    taken = (
                        f"`{ast.unparse(node.subject)}` fell to `case {ast.unparse(case.pattern)}`"
                    )
                    self._branch(case, case.pattern, taken)
            case ast.Return() if not _suspends(node):
                node.value = self._result_probe("return", node.value or ast.Constant(None), node)
            case ast.Expr(ast.Call() as call) if is_logging(call) and not _suspends(node):
                node.value = self._logging(call)
            case ast.Expr(value) | ast.AugAssign(value=value) if not _suspends(node):
                if isinstance(value, ast.Call) and not is_inert(value, frozenset()):
                    node.value = self._result_probe("do", value, node)
            case ast.Assign() | ast.AnnAssign() if node.value and not _suspends(node):
                return self._assignment(node)
        return [node]

    def _block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        return [new for old in block for new in self.statement(old)]

    def _if(self, node: ast.If) -> None:
        site = self._site("test", node.test)
        describe_branches(site, node.body, node.orelse)
        if not _suspends(node.test):
            node.test = self._test_probe(site, node.test)
        with self._within(_guard=site):
            node.body, node.orelse = self._block(node.body), self._block(node.orelse)

    def _branch(self, node: Any, where: ast.AST, text: str) -> None:
        site = self._site("test", where, text)
        site.lines, site.is_clause = (site.lines[0], site.lines[0]), True
        describe_branches(site, node.body, ())
        with self._within(_guard=site):
            node.body = [ast.Expr(_probe("branch", site)), *self._block(node.body)]

    def _loop(self, node: ast.For | ast.While) -> None:
        site = self._loop_site(node.iter if isinstance(node, ast.For) else node.test)
        with self._within(_loops=(*self._loops, site), _guard=None, _worklist=None):
            if isinstance(node, ast.For):
                node.body = [
                    ast.Expr(_probe("turn", site, _read(node.target))),
                    *self._block(node.body),
                ]
            else:
                self._worklist = site
                node.body = self._block(node.body)
        if isinstance(node, ast.For):
            node.iter = self._value_probes(node.iter, None)
        node.orelse = self._block(node.orelse)

    def _loop_site(self, source: ast.expr) -> ConditionSite:
        site = self._site("loop", source)
        site.searches = bool(_WHOLE_GRAPH.search(site.text))
        return site

    def _assignment(self, node: ast.Assign | ast.AnnAssign) -> list[ast.stmt]:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        stores = (n for t in targets for n in ast.walk(t) if isinstance(n, ast.Name))
        value: Any = node.value
        site = self._site("assign", value)
        site.names = frozenset(name.id for name in stores if isinstance(name.ctx, ast.Store))
        if isinstance(targets[0], ast.Tuple) and targets[0].elts:
            site.first_name = ast.unparse(targets[0].elts[0])
        site.constant = isinstance(value, ast.Constant) or site.text in ("[]", "{}", "()", "set()")
        node.value = _scoped(site, self._operands(value))
        if self._worklist and _TAKES_FROM_WORKLIST.fullmatch(site.text):
            loop, self._worklist = self._worklist, None
            return [node, ast.Expr(_probe("turn", loop, _read(targets[0])))]
        return [node]

    def _mark(self, node: ast.stmt, text: str = "") -> ast.stmt:
        return ast.Expr(_probe("mark", self._site("mark", node, text or "end")))

    def _result_probe(self, kind: Kind, value: ast.expr, where: ast.AST) -> ast.expr:
        site = self._site(kind, where, ast.unparse(value))
        parameters = self._function.names if self._function else frozenset()
        if (
            isinstance(value, ast.Tuple)
            and value.elts
            and not isinstance(value.elts[0], ast.Starred)
        ):
            # The first item is the verdict, as in `return ok, reason`.
            verdict, *rest = value.elts
            site.constant = isinstance(verdict, ast.Constant)
            first = verdict if site.constant else self._operands(verdict)
            value.elts = [first, *(self._value_probes(each, None) for each in rest)]
            return _scoped(site, value)
        site.constant = is_inert(value, parameters) and not isinstance(value, ast.Name)
        if site.constant and isinstance(value, ast.Call) and not is_logging(value):
            # The base class's method may hold the deciding test.
            value.func = self._callee(value.func, None)
        return _scoped(site, value if site.constant else self._operands(value))

    def _logging(self, call: ast.Call) -> ast.expr:
        site = self._site("log", call)

        def read(argument: ast.expr) -> ast.expr:
            if isinstance(argument, ast.Starred):
                return argument
            part = self._site("value", argument, "argument")
            part.operand = site
            return _probe("value", part, argument)

        call.args = list(map(read, call.args))
        for keyword in call.keywords:
            if keyword.arg in ("reason", "msg", "message"):
                keyword.value = read(keyword.value)
        return _scoped(site, call)

    def _test_probe(self, site: ConditionSite, test: ast.expr) -> ast.expr:
        return _scoped(
            site, ast.IfExp(self._operands(test), ast.Constant(True), ast.Constant(False))
        )

    def _operands(self, node: ast.expr, negated: bool = False) -> ast.expr:
        match node:
            case ast.BoolOp():
                node.values = [self._operands(value, negated) for value in node.values]
            case ast.UnaryOp(ast.Not()):
                node.operand = self._operands(node.operand, not negated)
            case _:
                site = self._site("operand", node)
                site.negated, site.names = negated, tested_names(node)
                return _scoped(site, self._value_probes(node, site))
        return node

    def _value_probes(self, node: Any, operand: ConditionSite | None, is_base: bool = False) -> Any:
        if isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "ctx", None), ast.Store):
            return node
        if isinstance(node, _COMPREHENSIONS):
            return self._comprehension(node, operand)
        if isinstance(node, ast.Lambda):
            return self.lambda_(node)
        site = self._site("value", node) if operand and isinstance(node, _VALUES) else None
        for name, child in ast.iter_fields(node):
            if isinstance(child, list):
                child[:] = [
                    c and self._value_probes(c, operand) if isinstance(c, ast.AST) else c
                    for c in child
                ]
            elif name == "func":
                node.func = self._callee(child, operand)
            elif name == "test":
                node.test = self._test_probe(self._site("item", child), child)
            elif isinstance(child, ast.expr):
                base = name == "value" and isinstance(node, ast.Attribute | ast.Subscript)
                setattr(node, name, self._value_probes(child, operand, base))
        if site is None:
            return node
        site.operand, site.is_base = operand, is_base
        return _probe("value", site, node)

    def _callee(self, node: ast.expr, operand: ConditionSite | None) -> ast.expr:
        if isinstance(node, ast.Attribute):
            node.value = self._value_probes(node.value, operand, is_base=True)
        return ast.Call(ast.Attribute(ast.Constant(SLOT), "callee", ast.Load()), [node], [])

    def _comprehension(self, node: Any, operand: ConditionSite | None) -> ast.expr:
        with self._within(_loops=self._loops):
            for part in node.generators:
                loop = self._loop_site(part.iter)
                part.iter = self._value_probes(part.iter, operand, is_base=True)
                self._loops = (*self._loops, loop)
                tests = [(self._site("test", test), test) for test in part.ifs]
                for site, _ in tests:
                    site.skips[False] = "it"
                part.ifs = [_probe("turn", loop, _read(part.target))]
                part.ifs += [self._test_probe(site, test) for site, test in tests]
            if not isinstance(node, ast.DictComp):
                node.elt = _scoped(self._site("item", node.elt), self._operands(node.elt))
        return node

    def lambda_(self, node: ast.Lambda) -> ast.expr:
        site, plain = self._site("function", node, "<lambda>"), copied(node.body)
        with self._within(_function=site, _loops=(), _guard=None):
            body = self._result_probe("return", node.body, node.body)
        node.body = _probe("leave", site, _probe("enter", site, _parameters(node.args)), body)
        if self._function and not self._for_lambda:
            node.body = ast.IfExp(_in_dynamo(), plain, node.body)
        return node

    def _site(self, kind: Kind, node: Any, text: str = "") -> ConditionSite:
        lines, text = (node.lineno, node.end_lineno), text or ast.unparse(node)
        around = self._function, self._loops, self._guard
        self._sites.append(ConditionSite(len(self._sites), kind, self._path, lines, text, *around))
        return self._sites[-1]

    @contextmanager
    def _within(self, **state: object) -> Iterator[None]:
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        yield
        vars(self).update(before)


def copied(tree: _Tree) -> _Tree:
    """Deep-copy a syntax tree. Pickling is several times faster than `copy.deepcopy`."""
    return pickle.loads(pickle.dumps(tree))


def _in_dynamo() -> ast.expr:
    return ast.Call(ast.Name(_IN_DYNAMO, ast.Load()), [], [])


def _probe(method: str, site: ConditionSite, *args: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Constant(SLOT), method, ast.Load())
    return ast.Call(function, [ast.Constant(site.index), *args], [])


def _scoped(site: ConditionSite, value: ast.expr) -> ast.expr:
    """Wrap an expression in `begin` and `end` probes."""
    call = _probe("end", site, _probe("begin", site), value)
    return ast.copy_location(call, value) if hasattr(value, "lineno") else call


def _read(target: ast.expr) -> ast.expr:
    """Return an expression that reads the variables which a loop target has just bound."""
    if isinstance(target, ast.Tuple | ast.List):
        return ast.Tuple([_read(item) for item in target.elts], ast.Load())
    return ast.Name(target.id, ast.Load()) if isinstance(target, ast.Name) else ast.Constant(None)


def _names(arguments: ast.arguments) -> list[str]:
    return [each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]


def _parameters(arguments: ast.arguments) -> ast.expr:
    names = _names(arguments)
    return ast.Dict([*map(ast.Constant, names)], [ast.Name(name, ast.Load()) for name in names])


def _suspends(node: ast.AST) -> bool:
    """Return whether the node contains a `yield` of the current function."""
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        return False
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(
        map(_suspends, ast.iter_child_nodes(node))
    )

"""Puts the partitioners' refusals, and the steps that led to them, into sentences."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from passviz.tools.delegation.decisions import NodeRefusal, deciding
from passviz.tools.delegation.origins import EarlierStep
from passviz.tools.delegation.summary import CauseGroup, OpGroup
from passviz.trace.conditions import Refusal, sentence

_ALTERNATIVES_SHOWN = 3
_WORDS_OF_AN_EXPLANATION = 4
_WITHOUT_CONDITION = {
    "no-config": "{name} has no config for this op{target}.",
    "no-pattern": "It is not part of any pattern that {name} matched.",
    "in-branch": "It is inside a branch or a loop body that {name} did not enter.",
    "not-looked-at": "{name} never looked at it.",
    "dropped": "The checks of {name} accepted it, but it was not put in a partition.",
    "unreadable": "The source of {name} is missing or differs from the loaded code, so the "
    "reason is unknown.",
    "unknown": "No check of {name} rejected it, but it was not put in a partition.",
}


def refusal_text(name: str, refusal: Refusal, target: str = "") -> str:
    if refusal.kind in _WITHOUT_CONDITION:
        return _WITHOUT_CONDITION[refusal.kind].format(name=name, target=target and f", {target}")
    did = "tagged it, then removed the tag" if refusal.kind == "untagged" else "rejected it"
    if not refusal.conditions:
        return f'{name} {did}: "{refusal.words}"' if refusal.words else f"{name} {did}."
    methods = [each.function for each in refusal.conditions if "." in each.function]
    checker = methods[-1].partition(".")[0] if methods else name
    words = f' It logged: "{refusal.words}"' if refusal.words else ""
    return f"{checker} {did}: {sentence(refusal.conditions[-1:])}.{words}"


def attributed(partitioner: str, text: str) -> str:
    """Prefix a reason with its partitioner's name, unless it starts with that name already."""
    return text if text.startswith(f"{partitioner} ") else f"{partitioner}: {text}"


def earlier_text(earlier: EarlierStep, it: str = "it") -> str:
    before, after = earlier.before, earlier.after
    at = f", {earlier.at}" if earlier.at else ""
    step = f"{earlier.step.name} (step {earlier.step.id}{at})"
    if earlier.of_input:
        it = f"its input {after.name}" if it == "it" else f"the input of {it}"
    if before is None:
        return f"{step} created {it}."
    if earlier.change == "dtype" and before.val and after.val:
        return f"{step} changed {it} from {before.val.dtype} to {after.val.dtype}."
    if earlier.change == "arguments":
        return f"{step} changed the arguments of {it}."
    made = f"{step} created {it} from {before.target}"
    if earlier.filtered:
        name, _, refusal = earlier.filtered
        made += f", which {name} did not preserve from decomposition"
        if earlier.same_test:
            return f"{made}, because of the same condition."
        return f"{made} ({refusal.at}). {refusal_text(name, refusal)}"
    if earlier.config_in:
        return f"{made}, which {earlier.config_in} has a config for."
    return f"{made}."


def cause_text(cause: CauseGroup) -> str:
    """Return the cause in the user's terms, or else in the words that the partitioner logged."""
    if cause.cause.text:
        return cause.cause.text
    name, _, refusal = deciding(group_refusals(cause.groups[0]))
    # A message of a few words, such as "invalid dtype", says less than the condition does.
    if len(refusal.words.split()) >= _WORDS_OF_AN_EXPLANATION:
        return f'{name}: "{refusal.words}"'
    return refusal_text(name, refusal)


def evidence(group: OpGroup, already_said: str = "") -> tuple[str, str | None] | None:
    """Return the refusal that decided the matter, with the file and line of its condition.

    Whatever is part of `already_said` is left out.
    """
    if not (refusals := group_refusals(group)):
        return None
    name, _, refusal = deciding(refusals)
    if refusal_text(name, refusal) == already_said:
        return "", refusal.at
    if refusal.words and refusal.words in already_said:
        return refusal_text(name, replace(refusal, words="")) * bool(refusal.conditions), refusal.at
    return refusal_text(name, refusal), refusal.at


def group_refusals(group: OpGroup) -> list[NodeRefusal]:
    """Return one refusal per partitioner, merged so that it is true of every op in the group."""
    columns = zip(*(op.refusals for op in group.ops), strict=True)
    return [each[0]._replace(refusal=_merged([r.refusal for r in each])) for each in columns]


def _merged(refusals: Sequence[Refusal]) -> Refusal:
    first = refusals[0]
    words = _alternatives((each.words for each in refusals if each.words), '" or "', 1)
    if not first.conditions:
        return first
    seen = [dict(each.conditions[-1].values) for each in refusals]
    values = tuple(
        (name, _alternatives((each[name] for each in seen), " or ", _ALTERNATIVES_SHOWN))
        for name in seen[0]
        if all(name in each for each in seen)
    )
    last = replace(first.conditions[-1], values=values)
    return replace(first, conditions=(*first.conditions[:-1], last), words=words)


def _alternatives(texts: Iterable[str], joint: str, most: int) -> str:
    distinct = list(dict.fromkeys(texts))
    return joint.join([*distinct[:most], *["…"] * (len(distinct) > most)])

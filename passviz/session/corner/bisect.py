"""`bisect`: the search for a pass, then for its rewrite, and what is known if either breaks off."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from passviz.analysis.corner.results import Bisection
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session.corner.lab import Lab
from passviz.session.corner.pass_search import PassSearch
from passviz.session.corner.rewrites import narrow
from passviz.session.corner.trials import CommandTrials, Trials, Unsteady


def bisect(lab: Lab, request: Request, test: Sequence[str] = ()) -> Bisection:
    """A KeyboardInterrupt after the first run gives what is known so far, as `stopped`."""
    if test and request.recipe.backend == "none":
        raise InputError("--backend none makes no .pte to give to --test. Try --backend portable.")
    trials = CommandTrials(lab, request, test) if test else Trials(lab, request)
    search = PassSearch(lab, trials)
    try:
        search.run()
        search.learn(runs=lab.runs)
        if search.result.culprit:
            for step, note in narrow(trials, search.result):
                search.learn(note, step=step)
    except Unsteady as unsteady:
        search.result = Bisection(trials.baseline, trials.fault, "comes-and-goes", runs=lab.runs)
        search.learn(str(unsteady))
    except KeyboardInterrupt:
        search.learn(stopped=True)
        if not search.result.culprit:
            search.learn(cure=tuple(sorted(trials.smallest_cure())), runs=lab.runs)
    runs = max(search.result.runs, search.runs)
    return replace(search.result, runs=runs, rewrite_runs=lab.runs - runs)

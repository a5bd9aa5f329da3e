"""Lists the code and files that re-running a trace would use, so that the user can agree first."""

from __future__ import annotations

import shlex

from passviz.render.labels import printable
from passviz.trace import Recipe


def consent_text(recipe: Recipe) -> str:
    named = [
        ("script", shlex.join(recipe.script)),
        ("model", recipe.model),
        ("sample", recipe.sample),
        ("samples", recipe.calibration),
        ("backend", recipe.backend),
        *(("pass", spec) for spec in recipe.passes),
        *(("import", module) for module in recipe.imports),
        ("switches", recipe.switch_file),
        ("folder", recipe.directory),
    ]
    rows = [f"  {what:<9}{printable(name)}" for what, name in named if name]
    warning = (
        "This runs the lowering again with the files below. "
        "A script, a model or a pass can run any code."
    )
    return "\n".join([warning, "", *rows])

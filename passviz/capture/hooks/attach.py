"""Installs the hooks of every framework. Each takes effect once the program imports its module."""

from __future__ import annotations

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.functions.detected import DetectedFunctions
from passviz.capture.hooks.executorch import partitions, stages
from passviz.capture.hooks.executorch import passes as executorch_passes
from passviz.capture.hooks.fx import export, graphs, managers
from passviz.capture.hooks.fx import passes as fx_passes
from passviz.capture.hooks.fx.meta import MetaHook
from passviz.capture.hooks.fx.rewriting import RewritingHooks
from passviz.capture.hooks.inductor import caches
from passviz.capture.hooks.inductor.backends import OtherBackends
from passviz.capture.hooks.inductor.compiles import Compiles
from passviz.capture.hooks.inductor.passes import InductorPasses
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.loops.loop_probes import LoopProbes
from passviz.capture.pass_steps import PassSteps


def attach(
    installer: HookInstaller,
    flow: FlowSteps,
    passes: PassSteps,
    probes: LoopProbes,
    detected: DetectedFunctions,
) -> None:
    graphs.install(installer.patches, flow.journal, detected)
    meta = MetaHook(installer, flow.journal)
    rewriting = RewritingHooks(meta, flow, passes, probes)
    rewriting.install(installer)
    fx_passes.install(installer, passes)
    managers.install(installer, flow, passes)
    export.install(installer, flow, meta, passes, detected)

    executorch_passes.install(installer, flow, passes, rewriting)
    stages.install(installer, flow)
    partitions.install(installer, flow)

    compiles = Compiles(flow)
    compiles.install(installer)
    inductor_passes = InductorPasses(flow, passes, compiles, detected)
    inductor_passes.install(installer)
    OtherBackends(flow, compiles, inductor_passes).install(installer)
    caches.install(installer)

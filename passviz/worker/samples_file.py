"""The former home of `SamplesFile`, until `accuracy` imports it from `interpret`."""

from passviz.interpret.samples_file import SamplesFile

__all__ = ["SamplesFile"]

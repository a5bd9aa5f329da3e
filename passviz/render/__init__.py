"""Traces as `text`, JSON `documents`, the terminal `diagram`, and each `export`.

The files beside those hold the words and colours that they share. Imports `analysis` and what lies
under it, and knows nothing of Textual or of workers.
"""

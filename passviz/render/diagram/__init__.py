"""Draws the terminal diagram of one step as rows of styled text, without depending on Textual.

The graph is cut into sections at the places that the fewest wires cross, and a section is laid out
only when it is shown. A large graph therefore costs little more than a small one, and an edit does
not move distant nodes. The modules, in the order in which they are used:

    flow              indexes the nodes of a `StepGraph` by position and by user
    folding           replaces a large match or a module with a single node
    roles, sections   decide which nodes are listed under another, and where sections start
    boxes, placement  group straight runs into boxes, and assign layers and columns
    rows, spans       write the text inside the boxes
    frames, wires     draw the borders and the wires
    layout, scene     hold one laid-out section, and the whole diagram
    window            tracks the rows that are on screen
    viewport, moves   track the selection and the folds
    paint, minimap    apply the theme, and build the overview strip
"""

from passviz.render.diagram.options import MODES, DiagramOptions, Mode
from passviz.render.diagram.paint import Painter
from passviz.render.diagram.rows import LEGEND
from passviz.render.diagram.scene import Scene
from passviz.render.diagram.viewport import Direction, Viewport

__all__ = ["LEGEND", "MODES", "DiagramOptions", "Direction", "Mode", "Painter", "Scene", "Viewport"]

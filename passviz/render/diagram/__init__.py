"""The node-and-wire diagram of one step, as rows of styled text. It knows nothing of Textual.

A graph is cut into sections at its narrowest places, and a section is laid out only when it is
looked at. So a large graph costs little more than a small one, and an edit moves nothing far off.

    flow, marks       the nodes to draw, ghosts included, and what the step did to each
    folding           fewer of them: a large match or a module as one
    roles, sections   which nodes ride on another's row, and where the cuts fall
    boxes, placement  straight runs as boxes, in layers and columns
    rows, spans       the text in the boxes
    frames, wires     the lines around them and between them
    layout, scene     one drawn section, and all of them
    window            the rows on screen
    viewport, moves   the selection and the folds
    paint, minimap    colour, and the overview
"""

from passviz.render.diagram.options import MODES, DiagramOptions, Mode
from passviz.render.diagram.paint import Painter
from passviz.render.diagram.rows import LEGEND
from passviz.render.diagram.scene import Scene
from passviz.render.diagram.viewport import Direction, Viewport

__all__ = ["LEGEND", "MODES", "DiagramOptions", "Direction", "Mode", "Painter", "Scene", "Viewport"]

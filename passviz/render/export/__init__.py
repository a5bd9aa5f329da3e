"""Exports a picture of one step, a folder of pictures, or an HTML report of the whole trace.

The modules, in the order in which they are used:

    redaction                 removes private text from the trace
    views                     chooses the steps to draw
    selection, folds, crop    choose which nodes of a `StepGraph` get a box
    boxes                     writes the text of each box
    grid, clusters, layout    position the boxes, using the data types in `geometry`
    picture                   adds a title and a legend
    dot, images, report       produce the formats that `formats` lists
"""

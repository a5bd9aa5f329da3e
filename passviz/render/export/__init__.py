"""Exports: the picture of a step, a folder of pictures, or a report of the whole trace.

In the order in which they work:

    views                     chooses the steps
    selection, folds, crop    choose the nodes that get a box
    boxes                     words each box
    grid, clusters, layout    place the boxes, as the plain data of `geometry`
    picture                   adds a title and a legend
    dot, images, report       write the result, by the table in `formats`
"""

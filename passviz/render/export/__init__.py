"""Exports: the picture of a step, a folder of pictures, or a report of the whole trace.

views chooses the steps, scene and crop the nodes, boxes words them, grid, clusters and layout place
them, picture adds a title and a legend, and dot, images and report write the result.
"""

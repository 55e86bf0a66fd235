"""Turns OpDefs into a package of typed classes. `pipeline` joins the stages:

    sources -> selection -> checks -> modelling -> render -> formatting -> writing

Each is a function from one plain value to the next, and only the last one writes.
"""

"""Turns a model into Python, for `opsmith decompile`. Nothing here is public.

The stages: `packages` finds each op's class, `reading` checks and orders the nodes,
`statements` spells them (with `scopes`, `values` and `names`), `module` fills the
template, `formatting` applies black, and `writing` saves the files. `signatures`
writes one signature as a function, with the same stages.
"""

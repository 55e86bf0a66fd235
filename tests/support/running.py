"""Runs operands in a session of their own."""

from opsmith import Graph, Session
from opsmith.protos.messages import GraphDef


def run(graph, fetches, feeds=None):
    with Session(graph, inline=True) as session:
        return session.run(fetches, feeds)


def run_loaded(encoded, fetches):
    """For another process, which cannot be sent a graph."""
    return run(Graph.load(GraphDef.FromString(encoded)), fetches)

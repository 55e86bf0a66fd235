"""Runs operands in a session of their own."""

from opsmith import Session


def run(graph, fetches, feeds=None):
    with Session(graph, inline=True) as session:
        return session.run(fetches, feeds)

import pytest

from opsmith import Session


@pytest.fixture
def session(graph):
    with Session(graph) as session:
        yield session

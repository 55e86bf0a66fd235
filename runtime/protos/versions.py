"""What a GraphDef's versions allow, and what those of two graphs come to together."""

from collections.abc import Iterator

from opsmith.protos.messages import VersionDef


def version_refusals(versions: VersionDef, consumer: int | None) -> Iterator[str]:
    """Why a release with the GraphDef version `consumer` would not take the graph."""
    if versions.producer < 0:
        yield f"the graph's GraphDef version is {versions.producer}, which is negative"
    if consumer is not None and versions.min_consumer > consumer:
        yield (
            f"the graph needs GraphDef version {versions.min_consumer} or newer, "
            f"and the release has {consumer}"
        )
    if consumer in versions.bad_consumers:
        yield f"the graph rules out GraphDef version {consumer}"


def merge_versions(versions: VersionDef, imported: VersionDef) -> None:
    """The graph becomes as old as the imported one, and rules out all that it does."""
    versions.producer = min(versions.producer, imported.producer)
    versions.min_consumer = max(versions.min_consumer, imported.min_consumer)
    if imported.bad_consumers:
        ruled_out = {*versions.bad_consumers, *imported.bad_consumers}
        versions.bad_consumers[:] = sorted(ruled_out)

"""TensorFlow 2's graph of Python objects, as a SavedModel or a checkpoint holds it.

An object is known by its place in the graph's list. The root is at 0.
"""

from opsmith.protos.messages import SavedObjectGraph, TrackableObjectGraph

_VALUES = "/.ATTRIBUTES/"
_SLOT = "/.OPTIMIZER_SLOT/"


def split_key(key: str) -> tuple[str, str]:
    """A checkpoint's key as an object's path, and the part that names one of its values."""
    path, mark, name = key.rpartition(_VALUES)
    return path, mark + name


class ObjectPaths:
    """The edges between objects, under the names that a checkpoint's keys give them."""

    def __init__(self, objects: SavedObjectGraph | TrackableObjectGraph) -> None:
        self._children: dict[int, dict[str, int]] = {}
        self._slots: dict[int, dict[tuple[int, str], int]] = {}
        for number in range(len(objects.nodes)):
            each = objects.nodes[number]
            self._children[number] = {
                _escaped(x.local_name): x.node_id for x in each.children
            }
            for x in each.slot_variables:
                slot = x.original_variable_node_id, _escaped(x.slot_name)
                self._slots.setdefault(number, {})[slot] = x.slot_variable_node_id

    def children(self, number: int) -> dict[str, int]:
        return self._children.get(number, {})

    def find(self, path: str) -> int:
        """The object at the end of a path, or -1."""
        path, is_slot, rest = path.partition(_SLOT)
        number = self._follow(path)
        if not is_slot:
            return number
        optimizer, _, name = rest.rpartition("/")
        return self._slots.get(self._follow(optimizer), {}).get((number, name), -1)

    def counterparts(self, other: "ObjectPaths", root: int) -> dict[int, int]:
        """For each object here, the one that the same path leads to from `root` there."""
        pairs, queue = {0: root}, [0]
        for number in queue:
            own = self.children(number)
            for name, theirs in other.children(pairs[number]).items():
                if name in own and own[name] not in pairs:
                    pairs[own[name]] = theirs
                    queue.append(own[name])
        for number in queue:
            slots = other._slots.get(pairs[number], {})
            for (variable, name), slot in self._slots.get(number, {}).items():
                if (found := slots.get((pairs.get(variable, -1), name))) is not None:
                    pairs[slot] = found
        return pairs

    def _follow(self, path: str) -> int:
        number = 0
        for name in filter(None, path.split("/")):
            number = self.children(number).get(name, -1)
        return number


def trainable_objects(objects: SavedObjectGraph) -> set[int]:
    """The variables that are meant to be trained.

    Keras leaves a frozen layer's variables marked trainable, so a model's own lists of
    its variables count for more. Outer objects come first, and overrule inner ones.
    """
    paths, verdicts = ObjectPaths(objects), dict[int, bool]()
    for number in range(len(objects.nodes)):
        lists = paths.children(number)
        if "trainable_variables" in lists:
            for name in "trainable_variables", "non_trainable_variables", "variables":
                for variable in paths.children(lists.get(name, -1)).values():
                    verdicts.setdefault(variable, name == "trainable_variables")
    return {
        number
        for number, each in enumerate(objects.nodes)
        if verdicts.get(number, each.variable.trainable)
    }


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")

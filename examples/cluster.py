"""Trains the digits network on a parameter server and two workers.

Start the three tasks with `opsmith serve`, as docs/cluster.md shows, then run
`python -m examples.cluster grpc://HOST:PORT CHECKPOINT`. Each worker takes half of
every batch. If one dies, start it and this program again: training goes on from the
last checkpoint.
"""

import argparse
import os
from collections.abc import Iterator

from examples import digits
from opsmith import Graph, OpsmithError, ResourceVariable, Session, gradients
from opsmith.ops import Ops
from opsmith.training import Momentum

WORKERS = 2
CHECKPOINT_EVERY = 10


class Trainer:
    """With `on_cluster` false, the same graph runs in one process."""

    def __init__(self, on_cluster: bool) -> None:
        self.graph = Graph()
        ops = Ops(self.graph)

        def on(device: str) -> Ops:
            return ops.with_device(device) if on_cluster else ops

        server = on("/job:ps/task:0")
        weights = digits.make_weights(server)
        variables = list(weights.values())
        self.networks = []
        found = []
        for task in range(WORKERS):
            worker = on(f"/job:worker/task:{task}").with_sub_scope(f"worker{task}")
            self.networks.append(digits.Network(worker, weights))
            found.append(gradients(worker, [self.networks[-1].loss], variables))
        means = [
            server.add_n([part for part in parts if part is not None]) / WORKERS
            for parts in zip(*found, strict=True)
        ]
        self.loss = server.add_n([network.loss for network in self.networks]) / WORKERS
        after_loss = server.with_control_dependencies([self.loss])
        update = Momentum(0.02).apply_gradients(after_loss, means, variables)
        self.steps_done = ResourceVariable.create(server, 0, name="steps_done")
        self.step = self.steps_done.assign_add(
            server.with_control_dependencies([update]), 1
        )

    def train(
        self, session: Session, checkpoint: str, steps: int
    ) -> Iterator[tuple[int, float]]:
        """Gives each step's number and loss."""
        # A session on a cluster leaves this to us, so that it never resets weights.
        if os.path.exists(f"{checkpoint}.index"):
            session.restore(checkpoint)
        else:
            session.initialize()
        remaining = range(int(session.run(self.steps_done)), steps)
        training, _ = digits.load_data()
        for number, batch in zip(
            remaining, digits.batches(training, remaining), strict=True
        ):
            feeds = {}
            for task, network in enumerate(self.networks):
                share = digits.Digits(
                    batch.images[task::WORKERS], batch.labels[task::WORKERS]
                )
                feeds.update(network.feeds(share))
            loss, _ = session.run((self.loss, self.step), feeds)
            if (number + 1) % CHECKPOINT_EVERY == 0:
                session.save(checkpoint)
            yield number, float(loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="a task, as grpc://HOST:PORT; '' for no cluster")
    parser.add_argument(
        "checkpoint", help="a prefix that the parameter server sees too"
    )
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--timeout", type=float, default=20, help="seconds a step")
    arguments = parser.parse_args()
    trainer = Trainer(on_cluster=bool(arguments.target))
    checkpoint = os.path.abspath(arguments.checkpoint)
    try:
        with Session(
            trainer.graph, target=arguments.target, timeout=arguments.timeout
        ) as session:
            for number, loss in trainer.train(session, checkpoint, arguments.steps):
                print(f"step {number} loss {loss:.6f}", flush=True)
    except OpsmithError as error:
        raise SystemExit(f"{type(error).__name__}: {error}") from None


if __name__ == "__main__":
    main()

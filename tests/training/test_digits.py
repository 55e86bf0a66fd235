import re

import numpy as np

from opsmith import Graph, Session
from opsmith.ops import Ops
from opsmith.training import Adam


def test_it_learns_and_tensorflow_loads_the_export(tmp_path, capsys):
    import tensorflow as tf

    from examples import digits

    digits.main(str(tmp_path / "model"))
    printed = float(
        re.search(r"held-out images: ([\d.]+)%", capsys.readouterr().out)[1]
    )
    _, held_out = digits.load_data()
    model = tf.saved_model.load(str(tmp_path / "model"))
    guesses = model.signatures["serving_default"](images=tf.constant(held_out.images))
    accuracy = np.mean(guesses["digit"].numpy() == held_out.labels)
    assert round(100 * accuracy, 1) == printed >= 97


def test_the_first_losses_match_tensorflows():
    from benchmarks.digits_peer import session_step
    from examples import digits

    batches = list(digits.batches(digits.load_data()[0], range(20)))
    ops = Ops(Graph())
    network = digits.Network(ops, digits.make_weights(ops))
    fetches = network.loss, Adam(digits.LEARNING_RATE).minimize(ops, network.loss)
    with Session(ops.env) as session:
        ours = [session.run(fetches, network.feeds(batch))[0] for batch in batches]
    np.testing.assert_allclose(
        ours, list(map(session_step(), batches)), rtol=0, atol=1e-4
    )

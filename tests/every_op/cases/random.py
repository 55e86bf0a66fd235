"""With the same seeds, both sides must draw the same numbers."""

import numpy as np

from opsmith import Float32, Float64, Int32, Int64, UInt32, UInt64
from tests.every_op.cases.variables import resource
from tests.every_op.programs import Table
from tests.every_op.values import X, count, f32, i64

table = t = Table()
SHAPE, SEED, SEEDS, PHILOX = [2, 3], [7, 11], {"seed": 7, "seed2": 11}, 1
KEYED = np.array([7], np.uint64), np.array([11, 13], np.uint64), PHILOX
RATES = f32([0.5, 2, 9])

t.each("RandomStandardNormal RandomUniform TruncatedNormal", SHAPE, Float64, **SEEDS)
t.each("RandomGamma RandomPoissonV2", [2], RATES, **SEEDS)
t.Multinomial(X, 5, **SEEDS)
t.ParameterizedTruncatedNormal(SHAPE, 1.0, 2.0, -1.0, 3.0, **SEEDS)
t.RandomShuffle(count(9), **SEEDS)
t.RandomUniformInt(SHAPE, 5, 500, **SEEDS)

for draw in ("RandomNormal", "RandomUniform", "TruncatedNormal"):
    t.each(f"Stateless{draw}", SHAPE, SEED)
    t.each(f"Stateless{draw}V2", SHAPE, *KEYED, dtype=Float64)
t.each("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", SEED)
t.StatelessRandomGetAlg()
t.RandomIndexShuffle([0, 1, 2], [7, 11, 13], 9)
t.StatelessMultinomial(X, 5, SEED)
t.StatelessParameterizedTruncatedNormal(SHAPE, SEED, 1.0, 2.0, -1.0, 3.0)
t.StatelessRandomBinomial(SHAPE, SEED, RATES * 10, f32(0.4))
t.StatelessRandomGammaV2(SHAPE, SEED, RATES)
t.StatelessRandomGammaV3(SHAPE, *KEYED, RATES)
t.StatelessRandomPoisson(SHAPE, SEED, RATES, dtype=Int32)
t.StatelessRandomUniformFullInt(SHAPE, SEED, dtype=UInt32)
t.StatelessRandomUniformFullIntV2(SHAPE, *KEYED, dtype=UInt64)
t.StatelessRandomUniformInt(SHAPE, SEED, 5, 500)
t.StatelessRandomUniformIntV2(SHAPE, *KEYED, 5, 500)
t.StatelessShuffle(count(9), *KEYED)


def with_state(op_names, *inputs, **attrs):
    @t.family(op_names)
    def _(o, op):
        state = resource(o, i64([7, 11, 13]), Int64)
        op(state, PHILOX, *inputs, **attrs)
        o.ReadVariableOp(state, Int64)


with_state("StatefulStandardNormalV2 StatefulTruncatedNormal StatefulUniform", SHAPE)
with_state("StatefulUniformFullInt", SHAPE)
with_state("StatefulUniformInt", SHAPE, i64(5), i64(500))
with_state("RngSkip RngReadAndSkip", 5)


@t
def binomial(o):
    state = resource(o, i64([7, 11, 13]), Int64)
    # TensorFlow's kernel loses its update while the state shares a constant's buffer.
    o.RngSkip(state, PHILOX, 1)
    o.StatefulRandomBinomial(state, PHILOX, SHAPE, RATES * 10, f32(0.4), dtype=Float32)
    o.ReadVariableOp(state, Int64)


CLASSES, SAMPLING = [[1, 3], [0, 2]], {"num_true": 2, "unique": True, **SEEDS}
for kind in ("Uniform", "LogUniform", "LearnedUnigram", "ThreadUnsafeUnigram"):
    t.each(f"{kind}CandidateSampler", CLASSES, num_sampled=3, range_max=9, **SAMPLING)
t.AllCandidateSampler(CLASSES, num_sampled=4, **SAMPLING)
t.FixedUnigramCandidateSampler(
    CLASSES, num_sampled=2, range_max=4, unigrams=[0.1, 0.2, 0.3, 0.4], **SAMPLING
)
t.ComputeAccidentalHits(CLASSES, [3, 0, 5], num_true=2)

"""Fuzzes one reader, in a scratch folder: `python -m tests.fuzz.run READER -runs=N`."""

import contextlib
import os
import random
import sys
import tempfile
from pathlib import Path

import atheris
from google.protobuf.message import DecodeError, Message

from tests.fuzz.mutation import mutate

# A tensor may take 2 GB, so anything past this cap is a leak or a missing limit.
OPTIONS = ["-rss_limit_mb=3000", "-timeout=60", "-max_len=20000"]


def main(name, *options):
    with atheris.instrument_imports(include=["opsmith"], exclude=["opsmith.ops"]):
        from opsmith import OpsmithError
        from tests.fuzz.readers import READERS

        read, seeds = READERS[name].read, READERS[name].seeds()
        os.chdir(tempfile.mkdtemp(prefix="fuzz-"))
        Path("corpus").mkdir()
        for number, seed in enumerate(seeds):
            if isinstance(seed, Message):
                seed = seed.SerializeToString(deterministic=True)
            read(seed)  # A seed that is refused would lead nowhere.
            Path(f"corpus/{number}").write_bytes(seed)

    def test(data):
        with contextlib.suppress(OpsmithError):
            read(data)

    def mutator(data, size, seed):
        chance = random.Random(seed)
        if isinstance(seeds[0], Message) and chance.random() < 0.85:
            with contextlib.suppress(DecodeError):
                message = type(seeds[0]).FromString(data)
                mutate(message, chance, atheris.Mutate)
                return message.SerializeToString(deterministic=True)[:size]
        return atheris.Mutate(data, size)

    atheris.Setup([name, *OPTIONS, *options, "corpus"], test, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

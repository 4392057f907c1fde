"""Coverage-guided fuzzing of one target: `python -m tests.fuzz.run TARGET FOLDER [CPU_SECONDS]`.

FOLDER keeps the corpus between runs, and receives the input of a stray error, a crash, a hang or too large an
allocation. Once that is mended, copy it to `findings/TARGET-what-it-was`, where the tests replay it.
"""

import hashlib
import os
import sys
import time
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["laketender", "javaproperties"]):
    from laketender.formats import limits
    from tests.fuzz import bounds
    from tests.fuzz.seeds import seeds
    from tests.fuzz.targets import accepts

    for module in ("avro_decode", "bloom_probe", "cell_filter", "cell_starts", "frames", "key_search"):
        bounds.kernel(module)

_WORDS = [
    *(f'"{word}"' for word in ("null", "record", "array", "map", "enum", "fixed", "bytes", "long", "default", "size")),
    *('"logicalType":"decimal","precision":9,', '"namespace":"n",', "null", "[]", "{}", "true", "1e999", "\\ud800"),
]


def main(target, folder, seconds="60"):
    corpus = Path(folder, target)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        (corpus / f"seed-{number}").write_bytes(seed)
    words = Path(folder, f"{target}.words")
    words.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in _WORDS))
    # libFuzzer's own limit is in wall time, of which a busy machine gives little.
    end, inputs, accepted, places = time.process_time() + float(seconds), 0, 0, set()

    def one(data):
        nonlocal inputs, accepted
        inputs += 1
        try:
            accepted += accepts(target, data)
        except Exception as error:
            # The run goes on, and keeps one input for each place that raises.
            last = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), last.filename, last.lineno)) not in places:
                places.add(place)
                Path(f"{corpus}-error-{hashlib.sha256(data).hexdigest()[:16]}").write_bytes(data)
                traceback.print_exc()
        if time.process_time() > end:
            print(f"{target}: {inputs} inputs, {accepted} accepted, {len(places)} findings", flush=True)
            os._exit(bool(places))

    # Interpreted, the kernel takes a second over as many as are allowed.
    limits.MAX_EMPTY_ITEMS = 256
    bounded = ["-max_len=4096", "-timeout=120", "-rss_limit_mb=1024"]
    atheris.Setup([sys.argv[0], str(corpus), f"-dict={words}", f"-artifact_prefix={corpus}-", *bounded], one)
    with bounds.checked_kernels():
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

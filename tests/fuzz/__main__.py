"""Coverage-guided fuzzing under a memory cap: python -m tests.fuzz TARGET [libFuzzer's options]"""

import sys
import tempfile
from pathlib import Path

import atheris

from tests.fuzz import targets

DEFAULTS = [
    "-max_total_time=60",
    "-rss_limit_mb=2048",
    "-malloc_limit_mb=1024",
    "-timeout=30",
    "-max_len=400",
    "-len_control=0",
]


def instrument_parsers():
    """All but the kernels, whose bytecode Numba must be able to read."""
    for name, module in list(sys.modules.items()):
        if name.startswith("vecpress.") and not name.startswith("vecpress.kernels"):
            own = [each for each in vars(module).values() if getattr(each, "__module__", None) == name]
            methods = [each for owner in own if isinstance(owner, type) for each in vars(owner).values()]
            for function in (getattr(each, "__func__", each) for each in own + methods):
                if isinstance(function, type(instrument_parsers)):
                    atheris.instrument_func(function)


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in targets.TARGETS:
        raise SystemExit(f"{__doc__}\nTargets: {', '.join(targets.TARGETS)}")
    name = sys.argv[1]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(targets.TARGETS[name][1]):
            targets.run(name, seed)  # compiles the kernels, and loads what is to be instrumented
            (Path(corpus) / str(number)).write_bytes(seed)
        instrument_parsers()

        def one_input(data):
            targets.run(name, data)

        atheris.Setup([sys.argv[0], corpus, *DEFAULTS, *sys.argv[2:]], one_input)
        atheris.Fuzz()


main()

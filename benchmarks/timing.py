"""Each measurement runs in a process of its own, so that no contender inherits another's allocator or threads."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from monai_mvfusion.parallel import usable_cores


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def isolated(
    function: Callable[..., float], *args: Any, environment: dict[str, str] | None = None, **kwargs: Any
) -> float:
    """Call a function of benchmarks.speed as a user's script would: in the main thread of a fresh process."""
    code = (
        "import pickle, sys, benchmarks.speed as module; name, args, kwargs = pickle.load(sys.stdin.buffer);"
        "print(getattr(module, name)(*args, **kwargs))"
    )
    request = pickle.dumps((function.__name__, args, kwargs))
    done = subprocess.run(
        [sys.executable, "-c", code], input=request, capture_output=True, env=os.environ | (environment or {})
    )
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return float(done.stdout.split()[-1])


def seconds(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def command(module: str, *words: object) -> Cost:
    """The wall time and peak memory of `python -m module words`."""
    start = time.perf_counter()
    arguments = [sys.executable, "-m", module, *map(str, words)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed:\n{output}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1e6)


def mvfusion(*words: object) -> Cost:
    return command("monai_mvfusion", *words)


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    bf16 = "with" if "avx512_bf16" in facts.get("flags", "") else "without"
    return f"{facts.get('model name')} (family {facts.get('cpu family')}), {usable_cores()} cores, {bf16} native bf16"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    row(*cells)
    print("|---" * len(cells) + "|")

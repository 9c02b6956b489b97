"""Time widemargin beside the installed peers, and check every answer in float64.

Each contestant runs each workload in a process of its own, with its default settings. A time is the best of
several calls, so it leaves out compiling; the commands are timed as whole processes. An answer is wrong (!) if it
breaks the optimality conditions by over 0.01, or its held-out score is over 0.03 below the best. The ratio is the
time of the fastest right peer over widemargin's: above 1, widemargin is faster.
"""

import argparse
import multiprocessing
import sys
from contextlib import suppress
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import psutil
from contestants import MODULES, NoCounterpartError, measure
from workloads import from_folder, generated

OURS = "widemargin"
MOST_VIOLATION, MOST_SHORTFALL = 0.01, 0.03


def _work(contestant, workload, pipe):
    try:
        pipe.send(measure(contestant, workload))
    except NoCounterpartError:
        pipe.send("-")
    except Exception as error:
        print(f"{contestant}: {type(error).__name__}: {error}", file=sys.stderr)
        pipe.send("failed")


def isolated(contestant, workload, limit):
    """The measurement, or a word for why there is none."""
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    if can_fork:  # imports that all need are made once; no contestant's own code is among them
        context.set_forkserver_preload(["sklearn.datasets", "sklearn.model_selection", "sklearn.svm"])
    results, pipe = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(contestant, workload, pipe))
    process.start()
    pipe.close()
    try:
        return results.recv() if results.poll(limit) else "too slow"
    except EOFError:
        return "crashed"
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.kill()
        process.join()


def right_answers(results):
    """The contestants whose answers pass the checks."""
    done = {name: result for name, result in results.items() if isinstance(result, dict)}
    optimal = {name: result for name, result in done.items() if (result["violation"] or 0) <= MOST_VIOLATION}
    best = max((result["quality"] for result in optimal.values()), default=0)
    return {name for name, result in optimal.items() if result["quality"] >= best - MOST_SHORTFALL}


def line(name, step, cells):
    return f"{name:<26}{step:<9}" + "".join(f"{cell:>14}" for cell in cells)


def report(name, results, ratios):
    """Print a line for each step, and add its ratio to `ratios`."""
    right, ours = right_answers(results), results[OURS]
    steps = next((result["seconds"] for result in results.values() if isinstance(result, dict)), [""])
    for step in steps:
        cells = [
            result
            if isinstance(result, str)
            else f"{'' if who in right else '! '}{1000 * result['seconds'][step]:,.2f}"
            for who, result in results.items()
        ]
        peers, ratio = [results[who]["seconds"][step] for who in right - {OURS}], "-"
        if peers and OURS in right:
            ratios.setdefault(step, {})[name] = min(peers) / ours["seconds"][step]
            ratio = f"{ratios[step][name]:.2f}"
        checks = ["-", "-"]
        if isinstance(ours, dict):
            checks = [f"{ours['quality']:.4f}", "-" if ours["violation"] is None else f"{ours['violation']:.1e}"]
        print(line(name, step, [*cells, ratio, *checks]), flush=True)
    return OURS in right


def main(arguments=None):
    peers = [name for name, module in MODULES.items() if name != OURS and find_spec(module.split(".")[0])]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="workloads to run, such as svr or 'kernel-*' (default: all)")
    parser.add_argument("--size", choices=["small", "large", "both"], default="small", help="large has 10x the rows")
    parser.add_argument("--folder", type=Path, help="use the LIBSVM files here, scaled, with a third held out")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="default: all that are installed")
    parser.add_argument("--limit", type=float, default=120, help="seconds for one contestant on one workload")
    parser.add_argument("--list", action="store_true", help="show the names, and stop")
    options = parser.parse_args(arguments)
    if options.folder and not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    sizes = ["small", "large"] if options.size == "both" else [options.size]
    known = (
        from_folder(options.folder) if options.folder else dict(w for size in sizes for w in generated(size).items())
    )
    chosen = {}
    for pattern in options.names or ["*"]:
        if not (found := {name: known[name] for name in known if fnmatch(name.removesuffix("-x10"), pattern)}):
            parser.error(f"no workload matches {pattern!r}; --list shows them")
        chosen |= found
    if options.list:
        print(*chosen, sep="\n")
        return 0

    contestants, ratios, wrong = [OURS, *options.peers], {}, []
    print(line("milliseconds", "step", [*contestants, "ratio", "our score", "our violation"]))
    for name, workload in chosen.items():
        if not report(name, {who: isolated(who, workload, options.limit) for who in contestants}, ratios):
            wrong.append(name)
    for step, by_name in ratios.items():
        worst, mean = min(by_name, key=by_name.get), geometric_mean(by_name.values())
        print(f"{step}: geometric mean {mean:.2f} over {len(by_name)}; least {by_name[worst]:.2f}, on {worst}")
    if wrong:
        print(f"widemargin gave no right answer on: {', '.join(wrong)}")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())

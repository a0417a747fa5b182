"""Run the fault simulation of tests/faults over many seeds, on this checkout or on the code of an older commit.

Every fifth seed changes an asynchronous primary. The others act on Galera.
"""

import argparse
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from importlib import import_module
from pathlib import Path

from tests.faults.rules import Violation
from tests.faults.scenario import Report

ROOT = Path(__file__).parent.parent
# An older commit may be unable to move an asynchronous primary.
HAS_HANDOVERS = (ROOT / "proxydeck/topology/replication/handover.py").exists()
# The first release has the modules that the simulation imports under other names.
FIRST_RELEASE_NAMES = {
    "proxydeck.sandbox": "proxydeck.recording.sandbox",
    "actions.execution.": "actions.",
    "actions.planning.": "actions.",
    "actions.records.": "actions.",
    "verbs.recover": "verbs.journalled",
    "verbs.undo": "verbs.journalled",
    "verbs.load": "verbs.layers",
    "verbs.save": "verbs.layers",
    "verbs.keep_writer import KeepWriter": "verbs.hold import Hold as KeepWriter",
}


def on_commit(commit, arguments):
    """Run this program with that commit's package and sandbox, and today's simulation."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        shutil.copytree(ROOT / "tests/faults", Path(folder, "tests/faults"), dirs_exist_ok=True)
        if not Path(folder, "proxydeck/sandbox").exists():
            for file in Path(folder, "tests/faults").glob("*.py"):
                text = file.read_text()
                for name, old_name in FIRST_RELEASE_NAMES.items():
                    text = text.replace(name, old_name)
                file.write_text(text)
        shutil.copy(__file__, Path(folder, "bench"))
        command = [sys.executable, "-m", "bench.faults", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def without_trace(module, seed):
    module = module or ("handovers" if seed % 5 == 4 and HAS_HANDOVERS else "scenario")
    try:
        return import_module(f"tests.faults.{module}").play(seed)._replace(trace=[])
    except Exception as error:
        return Report(seed, "?", 0, [], "not played", [Violation(0, f"The simulation itself failed: {error!r}")], [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed (0)")
    parser.add_argument("--seeds", type=int, default=20_000, help="how many (20000)")
    parser.add_argument("--jobs", type=int, help="processes (one for each core)")
    parser.add_argument("--commit", help="run the executor and the sandbox of this commit")
    parser.add_argument("--whole", action="store_true", help="the other topologies, and rules, users and files")
    parser.add_argument("--handovers", action="store_true", help="only changes of an asynchronous primary")
    options = parser.parse_args()
    if options.commit:
        result = on_commit(options.commit, ["--first", str(options.first), "--seeds", str(options.seeds)])
        print(result.stdout + result.stderr, end="")
        return result.returncode
    started, faults, endings, rules, failed = time.monotonic(), Counter(), Counter(), Counter(), 0
    play = partial(without_trace, "whole_or_nothing" if options.whole else "handovers" if options.handovers else None)
    with multiprocessing.Pool(options.jobs) as pool:
        for report in pool.imap(play, range(options.first, options.first + options.seeds), 10):
            faults.update(report.faults)
            endings[report.ending] += 1
            rules.update({violation.rule for violation in report.violations})
            if report.violations:
                failed += 1
                print(report, flush=True)
            if report.seed % 1000 == 999:
                print(f"Played up to seed {report.seed}.", file=sys.stderr, flush=True)
    print(f"{failed} of {options.seeds} seeds broke a rule, in {time.monotonic() - started:.0f} s.")
    for title, counts in (("By rule", rules), ("Faults", faults), ("Endings", endings)):
        print(f"{title}: {', '.join(f'{name} {count}' for name, count in sorted(counts.items())) or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

"""Run every speed benchmark in turn, each in a process of its own."""

import argparse
import subprocess
import sys
from pathlib import Path

from _harness import arguments

SCRIPTS = {
    path.stem.removeprefix("speed_"): path
    for path in sorted(Path(__file__).parent.glob("speed_*.py"))
}


def run(name, options):
    """Echo one benchmark's output, and return its missed targets and any failure."""
    command = [sys.executable, "-u", SCRIPTS[name], *options]
    problems, title = [], name
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if "MISSED" in line:
                problems.append(f"{title}\n{line.rstrip()}")
            elif not line[0].isspace():
                title = line.strip()
    if process.returncode:
        problems.append(f"{SCRIPTS[name].name} failed with status {process.returncode}")
    return problems


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    args = arguments(__doc__, parser)
    options = [f"--threads={args.threads}", *["--small"] * args.small]
    problems = [problem for name in args.only for problem in run(name, options)]
    if problems:
        sys.exit("\nMissed or failed:\n" + "\n".join(problems))
    print("\nNothing failed" + ("." if args.small else ", and no target was missed."))


if __name__ == "__main__":
    main()

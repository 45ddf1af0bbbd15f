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
    """Echo one benchmark's output, and return its missed targets and exit status."""
    command = [sys.executable, "-u", SCRIPTS[name], *options]
    missed, title = [], name
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if "MISSED" in line:
                missed.append(f"{title}\n{line.rstrip()}")
            elif not line[0].isspace():
                title = line.strip()
    return missed, process.returncode


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    args = arguments(__doc__, parser)
    options = [f"--threads={args.threads}", *["--small"] * args.small]
    results = {name: run(name, options) for name in args.only}
    if missed := [line for lines, _ in results.values() for line in lines]:
        print("\nMissed targets:", *missed, sep="\n")
    if failed := [name for name, (_, status) in results.items() if status]:
        sys.exit(f"\nFailed, or disagreed with a peer: {', '.join(failed)}")


if __name__ == "__main__":
    main()

"""Run the command as ``python -m skdtm.cli``."""

from skdtm.cli import main

if __name__ == "__main__":
    main(prog_name="skdtm")

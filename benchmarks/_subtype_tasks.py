"""The real tables on which the causal CNN is measured."""

import os
import sys
from pathlib import Path

import pandas as pd

ADMISSION = ["RDELAY", "RCONSC", "SEX", "AGE", "RSLEEP", "RATRIAL", "RCT", "RVISINF"]
ADMISSION += ["RHEP24", "RASP3", "RSBP"]
DEFICITS = [f"RDEF{i}" for i in range(1, 9)]


def data_folder():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SKDTM_DATA", default))
    if not folder.is_dir():
        print("Skipped: set SKDTM_DATA to the folder of real cohorts.")
        sys.exit()
    return folder


def ist_tasks():
    """Six-month outcome and Oxfordshire subtype, from what is known at admission."""
    columns = [*ADMISSION, *DEFICITS, "STYPE"]
    path = data_folder() / "ist" / "IST.csv"
    ist = pd.read_csv(path, usecols=[*columns, "OCCODE"], encoding="latin-1")
    known, typed = ist[ist.OCCODE.between(1, 4)], ist[ist.STYPE != "OTH"]
    return {
        "IST outcome": (known[columns], known.OCCODE),
        "IST subtype": (typed[ADMISSION], typed.STYPE),
    }

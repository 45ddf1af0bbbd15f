"""Time and memory of reading and encoding tables, up to ten times the usual size."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _harness import arguments, measure

from skdtm import read_cohort
from skdtm.preprocessing._encoder import TableEncoder


def make_table(n_rows, n_numbers, n_categories):
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(50, 10, (n_rows, n_numbers)).round(2))
    levels = pd.DataFrame(rng.choice(["yes", "no", "n/a"], (n_rows, n_categories)))
    table = numbers.add_prefix("number").join(levels.add_prefix("category"))
    return table.rename(index="sub-{}".format).rename_axis("participant_id")


def main():
    shrink = 50 if arguments(__doc__).small else 1
    sizes = [(20_000, 20, 5), (200_000, 20, 5), (500, 2_000, 0), (500, 20_000, 0)]
    print("   rows  columns   file MB   read s  peak MB  encode s  peak MB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cohort.csv"
        for n_rows, n_numbers, n_categories in sizes:
            make_table(n_rows // shrink, n_numbers, n_categories).to_csv(path)
            read = measure(partial(read_cohort, path))
            encode = measure(partial(TableEncoder().fit_transform, read.answer))
            print(
                f"{len(read.answer):7} {read.answer.shape[1]:8} "
                f"{path.stat().st_size / 1e6:9.0f} {read.seconds:8.2f} "
                f"{read.peak_mb:8.0f} {encode.seconds:9.2f} {encode.peak_mb:8.0f}"
            )


if __name__ == "__main__":
    main()

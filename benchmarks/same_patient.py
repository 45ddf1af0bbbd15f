"""Count the false and the missed links that values alone give between rows.

Real cohorts are read from the folder SKDTM_DATA.
"""

import timeit
from functools import partial

import numpy as np
import pandas as pd
from _cohorts import ADMISSION, DEFICITS
from _harness import shared_data
from imblearn.over_sampling import RandomOverSampler
from sklearn.decomposition import PCA
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, scale

from skdtm.preprocessing._patients import find_patients

SIZES, N_SEEDS = (30, 100, 300, 1000, 3000), 20


def clinical(random, n):
    age, nihss = random.normal(70, 12, n).round(), random.geometric(0.15, n)
    return np.column_stack([age, nihss, random.integers(0, 2, (n, 2))])


def items(random, n, levels):
    """Forty items that one trait drives, many of them at the floor or the ceiling."""
    trait = random.normal(size=(n, 1)) + 0.3 * random.normal(size=(n, 40))
    return np.clip(levels * (0.3 + trait / 2), 0, levels - 1).astype(int)


def flags(random, n, width=25):
    """Yes-or-no history, all of it likelier in the frail."""
    frailty = random.normal(size=(n, 1)) / 2 + random.normal(size=(n, width))
    return np.hstack([clinical(random, n), frailty > random.uniform(0, 1.5, width)])


def genes(random, n, width=200):
    factors = random.normal(size=(n, 5)) @ random.normal(size=(5, width)) / 3
    return np.exp(factors + random.normal(size=(n, width))).round(4)


def unmeasured(random, n, fill, width=200):
    """Fill in the genes of 2 to 30% of patients, then keep a training fold."""
    table = genes(random, n * 5 // 4, width)
    absent = random.random(len(table)) < random.uniform(0.02, 0.3)
    table[absent] = fill(table[~absent], axis=0) if callable(fill) else fill
    return np.hstack([table, clinical(random, len(table))])[:n]


def hospitals(random, n, size):
    shares = random.dirichlet(np.ones(max(n // size, 2)))
    site = random.choice(len(shares), n, p=shares)
    return np.hstack([random.normal(size=(len(shares), 5))[site], clinical(random, n)])


def rotated(table, dtype=float):
    return PCA().fit_transform(scale(table).astype(dtype))


DIFFERENT = {
    "three binary columns": lambda r, n: r.integers(0, 2, (n, 3)),
    "clinical": clinical,
    "clinical, scaled": lambda r, n: scale(clinical(r, n)),
    "clinical, PCA": lambda r, n: rotated(clinical(r, n)),
    "clinical, PCA in float32": lambda r, n: rotated(clinical(r, n), np.float32),
    "clinical, cubic terms": lambda r, n: PolynomialFeatures(3).fit_transform(
        clinical(r, n)
    ),
    "clinical, interactions": lambda r, n: PolynomialFeatures().fit_transform(
        scale(clinical(r, n))
    ),
    "clinical, splines": lambda r, n: SplineTransformer().fit_transform(clinical(r, n)),
    "binary items": partial(items, levels=2),
    "five-point items": partial(items, levels=5),
    "eleven-point items": partial(items, levels=11),
    "items, their total and age": lambda r, n: np.column_stack(
        [x := items(r, n, 5), x.sum(axis=1), clinical(r, n)[:, 0]]
    ),
    "items and their total": lambda r, n: np.c_[x := items(r, n, 2), x.sum(axis=1)],
    "clinical and 12 flags": partial(flags, width=12),
    "clinical and 25 flags": flags,
    "clinical and mutations": lambda r, n: np.hstack(
        [clinical(r, n), r.random((n, 300)) < r.exponential(0.005, 300)]
    ),
    "five-point items, PCA": lambda r, n: rotated(items(r, n, 5)),
    "mutations": lambda r, n: r.random((n, 300)) < r.exponential(0.005, 300),
    "mutations, PCA": lambda r, n: rotated(1.0 * (r.random((n, 30)) < 0.05)),
    "genes missing": partial(unmeasured, fill=np.nan),
    "genes zero": partial(unmeasured, fill=0),
    "genes mean": partial(unmeasured, fill=np.mean),
    "genes median": partial(unmeasured, fill=np.median),
    "five markers mean": partial(unmeasured, fill=np.mean, width=5),
    "genes zero, scaled": lambda r, n: scale(unmeasured(r, n, 0)),
    "genes mean, PCA": lambda r, n: rotated(unmeasured(r, n, np.mean, 20)[:, :20]),
    "hospitals of 20": partial(hospitals, size=20),
    "hospitals of 5": partial(hospitals, size=5),
}


def oversampled(random, n, width, decimals=10):
    table = random.normal(size=(n, width)).round(decimals)
    sampler = RandomOverSampler(random_state=random.integers(2**31))
    table = np.hstack([table, clinical(random, n)])
    return sampler.fit_resample(table, np.arange(n) % 6 == 0)[
        0
    ], sampler.sample_indices_


def oversampled_flags(random, n):
    sampler = RandomOverSampler(random_state=random.integers(2**31))
    table = sampler.fit_resample(flags(random, n), np.arange(n) % 6 == 0)[0]
    return table, sampler.sample_indices_


def visits(random, n, width, share_unmeasured=0):
    patient = np.repeat(np.arange(n // 2), random.geometric(0.5, n // 2))
    visit = pd.Series(patient).groupby(patient).cumcount()
    slide = random.integers(0, 5 * n, len(patient))
    table = np.hstack([genes(random, n, width), clinical(random, n)])
    table[: int(share_unmeasured * n / 2), :width] = table[:, :width].mean(axis=0)
    table = table[patient]
    return np.column_stack([table, visit, slide]), patient


REPEATED = {
    "oversampled, 1 continuous": partial(oversampled, width=1),
    "oversampled, 2 continuous": partial(oversampled, width=2),
    "oversampled, 3 continuous": partial(oversampled, width=3),
    "oversampled, 5 to two decimals": partial(oversampled, width=5, decimals=2),
    "oversampled, 25 flags": oversampled_flags,
    "visits, 4 continuous": partial(visits, width=4),
    "the same, 10% imputed": partial(visits, width=4, share_unmeasured=0.1),
    "visits, 200 genes": partial(visits, width=200),
    "the same 200, 10% imputed": partial(visits, width=200, share_unmeasured=0.1),
}


def count(table, truth=None):
    """Return the rows joined to another patient's, the repeats found, and all."""
    units = find_patients(pd.DataFrame(table).reset_index(drop=True)).units
    truth = np.arange(len(units)) if truth is None else pd.factorize(truth)[0]
    n_parts = len(set(zip(units, truth, strict=True)))
    n_rows = len(units)
    return n_parts - units.max() - 1, n_rows - n_parts, n_rows - truth.max() - 1


def simulate():
    print(f"{'rows':34}", *(f"{n:>12}" for n in SIZES))
    for name, make in (DIFFERENT | REPEATED).items():
        cells = []
        for n in SIZES:
            tables = (make(np.random.default_rng([n, s]), n) for s in range(N_SEEDS))
            counts = np.array(
                [count(*t) if name in REPEATED else count(t) for t in tables]
            )
            wrong, found, repeats = counts.sum(axis=0)
            share = f"{found / repeats:.1%} " if repeats else ""
            cells.append(f"{share}{np.count_nonzero(counts[:, 0])}/{wrong}")
        print(f"{name:34}", *(f"{cell:>12}" for cell in cells))
    print("Repeats found; tables with a false link / rows falsely linked.\n")


def real():
    tcga = pd.read_csv(shared_data("tcga_glioma/tcga_gbmlgg_all_clean.csv.zip"))
    rna, case = tcga.filter(like="_rnaseq").copy(), tcga["case_id"]
    slide = tcga.groupby("case_id").cumcount()
    ist = pd.read_csv(shared_data("ist/IST.csv"), encoding="latin1", low_memory=False)
    ist = pd.get_dummies(ist[[*ADMISSION, *DEFICITS, "STYPE"]], dtype=float)
    soop = pd.read_csv(shared_data("soop/participants.tsv"), sep="\t")
    soop = (
        soop[["age", "bmi", "nihss"]]
        .replace("89+", 89)
        .astype(float)
        .assign(male=1.0 * (soop["sex"] == "M"))
    )
    twice = np.r_[: len(ist), : len(ist) : 5]
    cases = {
        "TCGA, all genes": (rna, case),
        "TCGA, 200 genes": (rna.iloc[:, :200], case),
        "TCGA, 200 genes and slide": (rna.iloc[:, :200].assign(slide=slide), case),
        "TCGA, 5 genes and slide": (rna.iloc[:, :5].assign(slide=slide), case),
        "TCGA, 20 components": (PCA(20, random_state=0).fit_transform(rna), case),
        "TCGA, mutations": (tcga.filter(regex="_mut|_cnv")[~case.duplicated()],),
        "IST": (ist,),
        "IST, every fifth row twice": (ist.iloc[twice], twice),
        "IST, PCA": (rotated(ist),),
        "SOOP": (soop,),
        "SOOP, PCA": (rotated(soop.fillna(soop.median())),),
    }
    for name, case in cases.items():
        print("{:34} {} false links; {} of {} repeats".format(name, *count(*case)))


def speed():
    random = np.random.default_rng(0)
    for n, width in [(300, 10), (200_000, 25), (500, 20_000)]:
        table = np.hstack([genes(random, n, width - 4), clinical(random, n)])
        for name, rows in {"distinct": n, "repeated": n * 2 // 3}.items():
            call = partial(find_patients, pd.DataFrame(table[np.arange(n) % rows]))
            best = min(timeit.repeat(call, number=1, repeat=5))
            print(f"{n} x {width}, {name}: {1000 * best:.1f} ms")


if __name__ == "__main__":
    simulate()
    speed()
    real()

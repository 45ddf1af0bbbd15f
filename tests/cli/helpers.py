"""What the tests of this folder share."""

import pandas as pd

TABLE = "participants.tsv"

IMAGE = "--image 'dwi={participant_id}/dwi.nii.gz'"

CLINICAL = "--target poor_outcome --features age,sex,nihss"

QUICK = "--set max_epochs=1 --set backbone=4,4"


def rewrite(change, name=TABLE):
    table = pd.read_csv(TABLE, sep="\t")
    change(table).to_csv(name, sep="\t", index=False)

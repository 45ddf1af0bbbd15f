"""Fit the causal CNN beside a stock skorch classifier with the same network.

Both get the same encoded table, loss, share of validation rows, epochs and batch
size. skdtm's time includes its encoding, weight averaging and recalibration.
"""

import numpy as np
import torch
from _harness import arguments, compare
from sklearn.metrics import roc_auc_score
from skorch import NeuralNetClassifier

from skdtm import CausalCNNClassifier, XGBFeatureRanker
from skdtm.datasets import make_subtype_cohort
from skdtm.nn import CausalNetwork, KLFocalLoss

BATCH_SIZE = 32  # the paper's


def race(n_patients, epochs, targets, small=False):
    frame = make_subtype_cohort(n_patients + 2310, random_state=0).frame
    X, y = frame.drop(columns="subtype"), frame["subtype"].factorize()[0]
    ranker = XGBFeatureRanker(threshold=None, max_features=93)
    X = ranker.fit(X[:n_patients], y[:n_patients]).transform(X)
    X, X_test, y, y_test = X[:n_patients], X[n_patients:], *np.split(y, [n_patients])

    model = CausalCNNClassifier(
        max_epochs=1, batch_size=BATCH_SIZE, patience=None, verbose=0, random_state=0
    ).fit(X, y)
    encoder, positions = model.encoder_, model.nets_[0].module_.positions.tolist()
    table, test_table = (encoder.transform(x).astype("float32") for x in (X, X_test))

    def stock(seed):
        torch.manual_seed(seed)
        return NeuralNetClassifier(
            CausalNetwork(positions, n_classes=5),
            criterion=KLFocalLoss,
            optimizer=torch.optim.AdamW,
            optimizer__weight_decay=model.weight_decay,
            lr=model.learning_rate,
            max_epochs=epochs,
            batch_size=BATCH_SIZE,
            iterator_train__shuffle=True,
            iterator_valid__batch_size=512,
            verbose=0,
        ).fit(table, y)

    def mean_proba(nets):
        return np.mean([net.predict_proba(test_table) for net in nets], axis=0)

    def as_accurate(*both):
        aucs = [roc_auc_score(y_test, proba, multi_class="ovr") for proba in both]
        print(f"  test AUC: skdtm {aucs[0]:.3f}, skorch {aucs[1]:.3f}")
        return small or aucs[0] > aucs[1] - 0.01

    for n_members, target in targets.items():
        model.set_params(max_epochs=epochs, n_members=n_members)
        nets = compare(
            f"Causal CNN, {n_patients} x 93, {epochs} epochs, n_members={n_members}",
            lambda: model.fit(X, y),
            {"skorch": lambda n=n_members: [stock(seed) for seed in range(n)]},
            agree=lambda a, b: as_accurate(a.predict_proba(X_test), mean_proba(b)),
            target=target,
            repeats=2,
        )["skorch"].answer
    compare(
        f"Its prediction for {len(X_test)} patients, n_members={n_members}",
        lambda: model.predict_proba(X_test),
        {"skorch": lambda: mean_proba(nets)},
        agree=as_accurate,
        target=2,
        repeats=3,
    )


if __name__ == "__main__":
    if arguments(__doc__).small:
        race(300, 2, {2: 1.5}, small=True)
    else:
        race(2310, 10, {1: 1.5, 5: 1.5})
        race(10_000, 10, {1: 1.5})

"""skorch's callbacks and nested parameters, on every estimator."""

import pickle
from functools import cache

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from skorch import NeuralNet
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    Freezer,
    LRScheduler,
    PrintLog,
    TrainEndCheckpoint,
)

import skdtm
from skdtm._training import TrainingNet
from skdtm.nn import KLFocalLoss
from tests.persistence.make_fixtures import SETTINGS, predictions, training_data

CLASSIFIERS = [name for name in SETTINGS if name.endswith("Classifier")]
each_estimator = pytest.mark.parametrize("name", SETTINGS)
each_classifier = pytest.mark.parametrize("name", CLASSIFIERS)


def make(name, **settings):
    model = getattr(skdtm, name)(**SETTINGS[name], max_epochs=3, random_state=0)
    quick = (
        {"cross_fit": 0, "n_imputations": 0} if "cross_fit" in SETTINGS[name] else {}
    )
    return model.set_params(**quick | settings)


def fit(name, binary=False, **settings):
    model = make(name, **settings)
    X, y = training_data(model)
    return model.fit(X, y > 0 if binary else y)


def history(model, key):
    return model.nets_[0].history[:, key]


@cache
def plain_losses(name):
    return history(fit(name), "train_loss")


class Weights(Callback):
    """Copy the weights after each epoch, onto the class: callbacks are copied."""

    seen = []

    def on_train_begin(self, net, **_):
        self.seen.clear()

    def on_epoch_end(self, net, **_):
        self.seen.append({k: x.clone() for k, x in net.module_.named_parameters()})


def test_the_loop_is_skorch_s():
    for method in ("fit", "partial_fit", "run_single_epoch", "train_step"):
        assert getattr(TrainingNet, method) is getattr(NeuralNet, method)
    net = fit("CausalCNNClassifier").nets_[0]
    assert type(net.optimizer_) is torch.optim.AdamW
    assert isinstance(net.criterion_, KLFocalLoss)


@each_estimator
@pytest.mark.parametrize(
    "setting",
    [
        {"optimizer": torch.optim.SGD, "optimizer__momentum": 0.5},
        {"optimizer__weight_decay": 30.0},
        {"module__dropout": 0.7},
        {"callbacks__gradient_clipping__gradient_clip_value": 1e-9},
        {"augment__rotation": 90},
    ],
    ids=lambda setting: [*setting][-1],
)
def test_a_setting_acts_and_survives(name, setting, tmp_path):
    if name == "CausalCNNClassifier" and "augment__rotation" in setting:
        with pytest.raises(ValueError, match="Invalid parameter"):
            make(name, **setting)
        return
    model = fit(name, **setting)
    assert history(model, "train_loss") != plain_losses(name)
    skdtm.save(model, tmp_path / "model.skdtm")
    loaded = skdtm.load(tmp_path / "model.skdtm")
    for copy in (clone(model), loaded, pickle.loads(pickle.dumps(model))):
        assert copy.get_params().items() >= setting.items()
    np.testing.assert_array_equal(predictions(loaded), predictions(model))


@each_estimator
def test_a_search_reaches_nested_settings(name):
    grid = {"optimizer__weight_decay": [0.0, 30.0], "module__dropout": [0.1]}

    def last_loss(model, X, y):
        return -history(model, "train_loss")[-1]

    search = GridSearchCV(make(name), grid, scoring=last_loss, cv=KFold(2), refit=False)
    scores = search.fit(*training_data(make(name))).cv_results_["mean_test_score"]
    assert np.isfinite(scores).all() and scores[0] != scores[1]


@each_estimator
@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("optimizer__weight_decy", "optimizer__weight_decay"),
        ("optimizer_weight_decay", "optimizer__weight_decay"),
        ("module__dropuot", "module__dropout"),
        ("callbacks__early_stoping__patience", "callbacks__early_stopping__patience"),
        ("max_epoch", "max_epochs"),
    ],
)
def test_a_wrong_name_gets_a_hint(name, wrong, right):
    with pytest.raises(ValueError, match=f"Did you mean '{right}'"):
        make(name, **{wrong: 1})
    model = getattr(skdtm, name)(**{wrong: 1})
    with pytest.raises(ValueError, match=f"Did you mean '{right}'"):
        model.fit(*training_data(model))


def test_decay_spares_biases_and_linear_terms():
    net = fit("DTMClassifier", optimizer__weight_decay=0.3).nets_[0]
    for group in net.optimizer_.param_groups:
        for weight in group["params"]:
            assert group["weight_decay"] == (0.3 if weight.ndim > 1 else 0)
            faster = weight is net.module_.beta or weight is net.module_.intercept
            assert group["lr"] == pytest.approx(0.01 if faster else 0.001)


@each_classifier
def test_epoch_scoring_gives_the_validation_auc(name):
    outputs = []

    class Outputs(Callback):
        def on_batch_end(self, net, batch, y_pred, training, **_):
            if not training:
                outputs.append(net.link(y_pred).softmax(1)[:, 1])

    scoring = EpochScoring("roc_auc", lower_is_better=False)
    model = fit(name, binary=True, callbacks=[scoring, Outputs()])
    y = training_data(model)[1][model.validation_mask_] > 0
    expected = [roc_auc_score(y, risk) for risk in outputs]
    assert history(model, "roc_auc") == pytest.approx(expected)
    assert max(expected) > 0.5


@each_estimator
def test_a_scheduler_sets_the_rate(name, tmp_path):
    callbacks = [("decay", LRScheduler("StepLR", step_size=1, gamma=0.5)), Weights()]
    model = fit(name, callbacks=callbacks, callbacks__decay__gamma=0.1)
    assert np.diff(np.log10(history(model, "event_lr"))) == pytest.approx([-1, -1])
    skdtm.save(model, tmp_path / "model.skdtm")
    loaded = skdtm.load(tmp_path / "model.skdtm")
    assert loaded.get_params()["callbacks__decay__gamma"] == 0.1
    assert "event_lr" not in loaded.fine_tune(*training_data(model)).nets_[0].history[0]


@each_estimator
def test_a_checkpoint_holds_each_member_s_best_epoch(name, tmp_path):
    model = fit(name, n_members=2, callbacks=[Checkpoint(dirname=tmp_path), Weights()])
    best = np.argmin(model.nets_[1].history[:, "valid_loss"])
    stored = torch.load(tmp_path / "member2_params.pt")
    assert all(torch.equal(stored[k], x) for k, x in Weights.seen[best].items())
    assert (tmp_path / "params.pt").exists()


@each_estimator
def test_early_stopping_ends_the_training(name):
    stop = EarlyStopping("train_loss", patience=2, threshold=10, threshold_mode="abs")
    assert len(history(fit(name, max_epochs=9, callbacks=[stop]), "epoch")) == 3
    never = {"callbacks__early_stopping__threshold": 1e12, "patience": 1}
    assert len(history(fit(name, max_epochs=9, **never), "epoch")) <= 2


def test_the_user_s_early_stopping_may_be_more_patient():
    settings = {"patience": 1, "learning_rate": 1e-9, "max_epochs": 9}
    model = fit("DTMClassifier", callbacks=[EarlyStopping(patience=4)], **settings)
    assert len(history(model, "epoch")) == 5


def test_other_callbacks_do_as_in_skorch(tmp_path, capsys):
    callbacks = [
        EpochScoring("accuracy", use_caching=False),
        PrintLog(),
        TrainEndCheckpoint(dirname=tmp_path),
        LRScheduler("StepLR", step_size=1),
    ]
    settings = {"cross_fit": 2, "n_imputations": 2}
    settings["callbacks__LRScheduler__gamma"] = 0.5
    fit("DTMClassifier", callbacks=callbacks, **settings)
    assert "accuracy" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*params.pt"))) == 3
    checkpoint = Checkpoint(dirname=tmp_path / "unused")
    fit("DTMClassifier", callbacks=[checkpoint], validation_fraction=0)
    assert not (tmp_path / "unused").exists()


@pytest.mark.parametrize(
    "criterion",
    [KLFocalLoss(gamma=1), torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]))],
    ids=["focal", "weighted"],
)
def test_a_loaded_model_trains_as_the_saved_one_did(criterion, tmp_path):
    model = fit(
        "CausalCNNClassifier",
        criterion=criterion,
        callbacks=[("early_stopping", EarlyStopping(load_best=True)), EpochScoring],
        callbacks__early_stopping__patience=1,
        callbacks__EpochScoring__scoring="accuracy",
    )
    skdtm.save(model, tmp_path / "model.skdtm")
    again = skdtm.load(tmp_path / "model.skdtm").fit(*training_data(model))
    assert history(again, "train_loss") == history(model, "train_loss")


@each_estimator
def test_a_freezer_holds_its_weights_still(name):
    pattern = "first" if name == "CausalCNNClassifier" else "backbone"
    moved = []
    for callbacks in ([], [Freezer(f"{pattern}*")]):
        fit(name, callbacks=[*callbacks, Weights()])
        first, last = Weights.seen[0], Weights.seen[-1]
        moved.append({k for k in first if not torch.equal(first[k], last[k])})
    assert any(key.startswith(pattern) for key in moved[0])
    assert moved[1] and not any(key.startswith(pattern) for key in moved[1])


@each_estimator
def test_a_fitted_net_holds_no_patient(name):
    callbacks = [EpochScoring("accuracy")] if name in CLASSIFIERS else None
    net = fit(name, callbacks=callbacks).nets_[0]
    stored = pickle.dumps(net)
    assert b"Rows" not in stored and b"ScanStack" not in stored
    assert "batches" not in net.history[0]


@pytest.mark.parametrize(
    "model",
    [
        skdtm.DTMClassifier(nonlinear="x0", cross_fit=0),
        skdtm.MultimodalFusionClassifier(),
        skdtm.CausalCNNClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize(
    "setting",
    [{"criterion": KLFocalLoss, "criterion__gamma": 3}, {"class_weight": {0: 1, 1: 6}}],
    ids=["focal", "weights"],
)
def test_other_losses_leave_probabilities_calibrated(model, setting):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    truth = 1 / (1 + np.exp(2 - X @ [1.0, 1.0]))
    y = 1 * (rng.random(1500) < truth)
    model = clone(model).set_params(max_epochs=6, batch_size=128, random_state=0)
    plain, model = clone(model).fit(X, y), model.set_params(**setting).fit(X, y)
    assert history(model, "train_loss") != history(plain, "train_loss")
    assert np.abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.035
    if "class_weight" in setting:
        assert model.predict(X).mean() > 2 * plain.predict(X).mean()
    else:
        assert model.nets_[0].criterion_.gamma == 3

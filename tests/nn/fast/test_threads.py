import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from skdtm import DTMClassifier
from skdtm.datasets import make_stroke_cohort
from skdtm.nn.fast._threads import one_thread, spread


def test_pieces_run_side_by_side_on_one_thread_each_and_return_in_order(threads):
    threads(3)
    together = threading.Barrier(3, timeout=30)

    def work(piece):
        together.wait()
        return piece, torch.get_num_threads()

    with one_thread(), one_thread():
        assert torch.get_num_threads() == 1
        assert list(spread(work, range(6))) == [(piece, 1) for piece in range(6)]
    assert torch.get_num_threads() == 3


def test_starting_workers_leaves_other_threads_their_count(threads):
    threads(5)
    list(spread(abs, [1, 2]))
    with ThreadPoolExecutor(1) as newcomer:
        assert newcomer.submit(torch.get_num_threads).result() == 5
    assert torch.get_num_threads() == 5


def test_an_error_in_a_piece_reaches_the_caller(threads):
    threads(2)
    with pytest.raises(ZeroDivisionError), one_thread():
        list(spread(lambda piece: 1 / piece, [1, 0, 2]))
    assert torch.get_num_threads() == 2


def test_one_seed_gives_one_model_at_any_thread_count(threads):
    cohort = make_stroke_cohort(24, shape=(20, 24, 16), random_state=0).frame
    X, y = cohort[["dwi", "age"]], cohort["poor_outcome"]
    model = DTMClassifier(
        image="dwi", max_epochs=2, validation_fraction=0, cross_fit=0, random_state=0
    )
    predictions = []
    for count in (1, 3):
        threads(count)
        predictions.append(model.fit(X, y).predict_proba(X))
    np.testing.assert_allclose(*predictions, rtol=1e-12)

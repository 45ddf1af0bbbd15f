import json
from contextlib import suppress

import numpy as np
import pandas as pd
import torch

from skdtm.exceptions import DataError
from skdtm.persistence import read_archive, write_archive
from skdtm.persistence._decode import decode
from skdtm.persistence._encode import Encoder
from skdtm.persistence._migrate import FORMAT


def test_no_changed_byte_of_a_fold_goes_unnoticed(tmp_path):
    path, content = tmp_path / "fold.npz", {"a": np.arange(3.0)}
    write_archive(path, "fold", content)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 65]) + whole[place + 1 :]
        )
        with suppress(DataError):
            assert read_archive(path, "fold")["a"].tolist() == [0, 1, 2]


def test_plain_data_comes_back_whole(tmp_path):
    frame = pd.DataFrame(
        {
            "id": ["a.nii.gz", None, "7"],
            "pair": [(1, "a"), (2, "b"), (1, "a")],
            "x": 0.5,
        }
    )
    content = {"frame": frame, "by": {1: (2, None)}, "text": {"frame": "tuple"}}
    write_archive(tmp_path / "a.npz", "fold", content)
    found = read_archive(tmp_path / "a.npz", "fold")
    pd.testing.assert_frame_equal(found.pop("frame"), content.pop("frame"))
    assert found == content


def test_a_tensor_keeps_its_type_and_values():
    weight, encoder = torch.tensor([[0.1, 3.0]], dtype=torch.float64), Encoder()
    tree = json.loads(json.dumps(encoder.encode({"criterion__weight": weight})))
    found = decode(tree, encoder.arrays, {}, FORMAT)["criterion__weight"]
    torch.testing.assert_close(found, weight, rtol=0, atol=0)

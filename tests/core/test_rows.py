import torch

from dubito.core.rows import TensorRows, hold_out


def test_each_shuffle_is_its_own_and_holds_every_row_once():
    rows = TensorRows(torch.arange(10.0)[:, None], torch.arange(10))
    batches = list(rows.batches([1, 2], [4, 4, 2]))
    x, y, index = (torch.cat(parts, 1) for parts in zip(*batches, strict=True))
    assert y.sort().values.tolist() == [list(range(10))] * 2
    assert y[0].tolist() != y[1].tolist()
    assert x[..., 0].tolist() == y.tolist() == index.tolist()


def test_validation_keeps_proportions_and_leaves_every_class_in_training():
    y = torch.tensor([0] * 80 + [1] * 20 + [2])
    data = hold_out(TensorRows(torch.arange(101), y), y, 0.1, seed=0)
    assert data.validation.y.bincount().tolist() == [8, 2]
    assert sorted([*data.train.x, *data.validation.x]) == list(range(101))

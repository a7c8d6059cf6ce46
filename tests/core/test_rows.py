import pytest
import torch
from support import rows_of

from dubito.core.data import Data
from dubito.core.splits import Splitter
from dubito.core.tensor_batch import TensorBatch
from dubito.data.inputs import AsGiven
from dubito.data.sources import Stream
from dubito.data.streamed import IndexedRows
from dubito.methods.blend.out_of_fold import every_row
from dubito.methods.shift.proxy_shifts import in_memory


def test_each_shuffle_is_its_own_and_holds_every_row_once():
    rows = rows_of(torch.arange(10.0)[:, None], torch.arange(10))
    batches = list(rows.batches([1, 2], [4, 4, 2]))
    x, y, index = (torch.cat(parts, 1) for parts in zip(*batches, strict=True))
    assert y.sort().values.tolist() == [list(range(10))] * 2
    assert y[0].tolist() != y[1].tolist()
    assert x[..., 0].tolist() == y.tolist() == index.tolist()


def test_validation_keeps_proportions_and_leaves_every_class_in_training():
    y = torch.tensor([0] * 80 + [1] * 20 + [2])
    data = Data(*Splitter(lambda y: y).hold_out(rows_of(torch.arange(101), y), 0.1, seed=0))
    assert data.validation.y.bincount().tolist() == [8, 2]
    assert sorted([*data.train.x, *data.validation.x]) == list(range(101))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_row_keeps_its_weight_group_and_time_through_every_split(streamed):
    number = torch.arange(40)
    rows = rows_of(number[:, None].float(), number, weight=number / 2, group=-number, time=number)
    if streamed:
        stream, inputs = Stream(list(zip(rows.x, number, strict=True))), AsGiven((1,))
        rows = IndexedRows(stream, inputs, number, number, rows.spec, rows.info)
    train, validation = Splitter().hold_out(rows, 0.25, seed=0)
    for part in (
        validation,
        train.thinned(7),
        every_row(Data(train, validation)),
        in_memory(train, 9),
    ):
        loaded = part.loaded()
        assert torch.equal(loaded.x[:, 0].long(), loaded.y)
        assert torch.equal(loaded.info.weight, loaded.y / 2)
        assert torch.equal(loaded.info.group, -loaded.y)
        assert torch.equal(loaded.info.time, loaded.y)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x[1:3],
        lambda x: x[None][:, torch.tensor([2, 0])],
        lambda x: x.expand(2, *x.shape)[1],
        lambda x: x.index_select(0, torch.tensor([3, 1, 0, 0])).unflatten(0, (2, 2)),
        lambda x: torch.cat(x[None].split([1, 3], 1)[::-1], 1),
        lambda x: torch.stack(list(x)),
    ],
)
def test_a_dictionary_batch_moves_its_rows_as_a_tensor_does(operation):
    number = torch.arange(4)
    batch = operation(TensorBatch.of({"grid": number[:, None, None].expand(4, 2, 3), "n": number}))
    expected = operation(number)
    assert batch.shape == expected.shape
    assert torch.equal(batch["n"], expected)
    assert torch.equal(batch["grid"], expected[..., None, None].expand(*expected.shape, 2, 3))

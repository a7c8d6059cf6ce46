from dataclasses import replace

import pytest
import torch
from support import assert_same_weights, planned, rows_of

from dubito import Classifier, DubitoError, methods
from dubito.data.transforms.named import Transform
from dubito.uncertainty.likelihoods.gaussian import Gaussian


def doubled(x, generator):
    return 2 * x


def negated(x, generator):
    return x.neg_()


def test_each_member_equals_one_trained_alone_on_its_augmentation(blobs):
    plan, data = planned(*blobs, members=2, net="mlp(hidden=[4])")
    each = [doubled, None, negated]
    together = methods.Augmented(augmentations=each, share=1).fit(plan, data)
    assert together.run.execution == "stacked"
    for index, seed in enumerate(together.seeds):
        alone = methods.Single().fit(replace(plan, seeds=(seed,), augment=each[index % 3]), data)
        assert_same_weights(together.member(index), alone)


def test_a_share_of_the_rows_is_changed_even_under_a_penalty(blobs):
    seen = []

    def penalty(step):
        seen.append(step.x)
        return step.outputs.new_zeros(())

    plan, data = planned(*blobs, members=1, epochs=5, net="mlp(hidden=[4])")
    method = methods.Augmented(augmentations=[None, doubled], share=0.25)
    method.fit(replace(plan, penalty=penalty), data)
    plain, changed = torch.cat(seen, 1)
    rows = (changed != plain).any(1)
    assert rows.float().mean() == pytest.approx(0.25, abs=0.05)
    assert torch.equal(changed[rows], 2 * plain[rows])


def test_noise_is_measured_in_each_columns_spread():
    rng = torch.Generator().manual_seed(0)
    x = torch.randn(5000, 3, generator=rng) * torch.tensor([0, 1, 1000])
    noise = Transform.named("noise(0.2)").suited_to(rows_of(x, torch.zeros(5000)), Gaussian())
    assert (noise(x, rng) - x).std(0).tolist() == pytest.approx([0, 0.2, 200], rel=0.05)


@pytest.mark.parametrize("name", ["contrast", "blur", "zoom"])
def test_the_default_changes_leave_a_centred_shape_in_place(name):
    x = torch.nn.functional.pad(torch.ones(8, 1, 4, 6), [4] * 4)
    changed = Transform.named(name)(x, torch.Generator().manual_seed(0))
    assert not torch.allclose(changed, x)
    torch.testing.assert_close(changed, changed.flip(-1))
    torch.testing.assert_close(changed, changed.flip(-2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("augmentations=[noise, flip]", "flip is for images"),
        ("augmentations=nois", "Did you mean 'noise'"),
        ("augmentations=flip(0.5)", "Write flip alone"),
        ("augmentations=zoom(2)", "strength of zoom"),
        ("augmentations=[]", "is empty"),
        ("augmentations=[none, noise], members=1", "needs a member"),
        ("augmented", "inside itself"),
    ],
)
def test_what_cannot_work_is_refused(blobs, options, message):
    with pytest.raises(DubitoError, match=message):
        Classifier(method=f"augmented({options})").fit(*blobs)

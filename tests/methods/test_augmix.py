import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy.stats import entropy
from sklearn.base import clone
from support import planned
from torch import nn
from torch.nn import functional as F

from dubito import Classifier, DubitoError, Regressor, methods
from dubito.data.transforms import augmix
from dubito.data.transforms.augmix import OPERATIONS, AugMixImages, operate
from dubito.testing import _interrupted


def affine(*matrix):
    return lambda image: image.transform(image.size, Image.AFFINE, matrix, Image.BILINEAR)


def in_pillow(strength, sign, height, width):
    shear = sign * 0.3 * strength
    return {
        "autocontrast": ImageOps.autocontrast,
        "equalize": ImageOps.equalize,
        "posterize": lambda image: ImageOps.posterize(image, 4 - int(4 * strength)),
        "solarize": lambda image: ImageOps.solarize(image, 256 - int(256 * strength)),
        "rotate": lambda image: image.rotate(sign * int(30 * strength), Image.BILINEAR),
        "shear_x": affine(1, shear, 0, 0, 1, 0),
        "shear_y": affine(1, 0, 0, shear, 1, 0),
        "translate_x": affine(1, 0, sign * int(width / 3 * strength), 0, 1, 0),
        "translate_y": affine(1, 0, 0, 0, 1, sign * int(height / 3 * strength)),
        None: lambda image: image,
    }


@pytest.mark.parametrize(("strength", "sign"), [(0.11, 1), (0.29, -1), (0.77, 1)])
def test_each_operation_equals_pillows(strength, sign):
    pixels = np.random.default_rng(0).integers(40, 240, (28, 40, 3), dtype=np.uint8)
    pixels[..., 2] = 70
    oracles = in_pillow(strength, sign, 28, 40)
    levels = torch.tensor(pixels).permute(2, 0, 1).float().repeat(len(oracles), 1, 1, 1)
    choice, ones = torch.tensor([*range(len(OPERATIONS)), -1]), torch.ones(len(oracles))
    how = choice, strength * ones, sign * ones
    found = operate(levels, *how).permute(0, 2, 3, 1).numpy()
    # Pillow fills in the last half pixel of an edge, where torch fades it.
    filled = operate(torch.full_like(levels, 255), *how)[:, 2].numpy()
    for name, own, whole in zip([*OPERATIONS, None], found, filled, strict=True):
        expected = np.array(oracles[name](Image.fromarray(pixels)), float)
        solid = np.isin(whole, (0, 255)) | (name in OPERATIONS[:4])
        assert solid.mean() > 0.85
        assert abs(own - expected)[solid].max() <= 1, name


def test_the_draws_are_the_papers(monkeypatch):
    calls = []

    def add_51(levels, *how):
        calls.append(how)
        return levels + 51 * (how[0] >= 0).view(-1, 1, 1, 1)

    monkeypatch.setattr(augmix, "operate", add_51)
    blend = AugMixImages(torch.tensor(-1.0), torch.tensor(5.0), severity=3, width=3)
    blended = blend(torch.full((20_000, 1, 1, 1), -1.0), torch.Generator().manual_seed(0)) + 1
    choice, strength, sign = map(torch.stack, zip(*calls, strict=True))
    assert (choice >= 0).sum(0).bincount() / 60_000 == pytest.approx([0, *[1 / 3] * 3], abs=0.01)
    assert choice[0].bincount() / 60_000 == pytest.approx([1 / 9] * 9, abs=0.01)
    assert strength.aminmax() == pytest.approx((0.01, 0.3), abs=1e-3)
    assert sign.mean() == pytest.approx(0, abs=0.01)
    # U · Σ w·depth, with E[U²] = 1/3, E[Σ w²] = 1/2, and depths of mean 2 and variance 2/3.
    assert blended.mean() == pytest.approx(1, abs=0.02)
    assert blended.square().mean() == pytest.approx((4 + 1 / 3) / 3, abs=0.04)


@pytest.mark.parametrize("execution", ["stacked", "loop"])
def test_a_step_equals_one_by_hand(digits, execution, monkeypatch):
    def net():
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))

    def mirrored_then_dimmed(self, x, generator):
        return torch.cat([x[: len(x) // 2].flip(-1), x[len(x) // 2 :] / 2])

    monkeypatch.setattr(AugMixImages, "__call__", mirrored_then_dimmed)
    settings = {"epochs": 1, "batch_size": 60, "optimizer": "sgd", "lr": 1, "momentum": 0}
    plan, data = planned(
        digits[0][:60], digits[1][:60], 2, net=net, execution=execution, **settings
    )
    fitted = methods.AugMix(methods.Single()).fit(plan, data)
    for seed, weights in zip(plan.seeds, fitted.weights, strict=True):
        module, x = plan.architecture.build(seed), data.train.x
        p = torch.stack([module(view).softmax(1) for view in (x, x.flip(-1), x / 2)])
        divergence = torch.special.entr(p.mean(0)).sum(1) - torch.special.entr(p).sum(2).mean(0)
        assert divergence[0].item() == pytest.approx(
            entropy(p[:, 0].detach(), p[:, 0].detach().mean(0), axis=1).mean(), abs=1e-6
        )
        (F.cross_entropy(module(x), data.train.y) + 12 * divergence.mean()).backward()
        torch.testing.assert_close(weights, {n: w - w.grad for n, w in module.named_parameters()})


@pytest.mark.parametrize("consistency", [0, 12])
def test_it_learns_and_resumes(digits, consistency, tmp_path):
    few = np.flatnonzero(digits.y_train < 2)[:70]
    X, y = digits.X_train[few], digits.y_train[few]
    method = f"augmix(ensemble(members=2), consistency={consistency})"
    model = Classifier("mlp(hidden=[16])", method, epochs=5, batch_size=32, lr=0.02, device="cpu")
    assert model.fit(X, y).score(X, y) > 0.9
    resumed = _interrupted(clone(model).set_params(checkpoint=tmp_path), X, y)
    np.testing.assert_array_equal(resumed.predict_proba(X), model.predict_proba(X))


def test_the_scale_of_the_pixels_does_not_matter(digits):
    X, y = digits.X_train[:60].astype(np.float32), digits.y_train[:60]
    model = Classifier("lenet5", "augmix(single)", epochs=2, optimizer="sgd", device="cpu")
    first, second = (model.fit(each, y).predict_proba(each) for each in (X, 4 * X - 8))
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_what_cannot_work_is_refused(digits, blobs):
    with pytest.raises(DubitoError, match="augmix takes images"):
        Classifier(method="augmix").fit(*blobs)
    with pytest.raises(DubitoError, match="compares class probabilities"):
        Regressor(method="augmix").fit(digits.X_train, digits.y_train / 2)

import numpy as np
import pytest
import torch
from support import FOR_TABLES, Small

import dubito
from dubito import Classifier, DubitoError, Regressor, methods, testing
from dubito.uncertainty.likelihoods.gaussian import Gaussian


@pytest.mark.parametrize(("device", "message"), [("gpu", "Unknown"), ("cuda:99", "not available")])
def test_a_device_that_is_not_there(blobs, device, message):
    with pytest.raises(DubitoError, match=message):
        Classifier(device=device).fit(*blobs)


@pytest.mark.gpu
@pytest.mark.parametrize("net", ["mlp", "lenet5", "resnet20"])
def test_cuda_stack_equals_its_loop(digits, net):
    def probs(execution):
        model = Classifier(net, epochs=1, optimizer="sgd", device="cuda", execution=execution)
        return model.fit(digits.X_train[:200], digits.y_train[:200]).predict_proba(digits.X_test)

    np.testing.assert_allclose(probs("stacked"), probs("loop"), atol=2e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(("saved", "loaded"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_moves_between_devices(blobs, tmp_path, saved, loaded, mixed):
    before = torch.cuda.get_rng_state()
    model = Classifier(Small, epochs=20, lr=0.02, device=saved, mixed_precision=mixed).fit(*blobs)
    model.save(tmp_path / "m")
    moved = dubito.load(tmp_path / "m", net=Small, device=loaded)
    assert moved.score(*blobs) > 0.9
    np.testing.assert_allclose(
        moved.predict_proba(blobs[0]), model.predict_proba(blobs[0]), atol=1e-4
    )
    assert torch.cuda.get_rng_state().equal(before)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [Classifier, Regressor])
@pytest.mark.parametrize("method", FOR_TABLES)
def test_every_method_learns_on_cuda(method, kind):
    X, y = testing._classes() if kind is Classifier else testing._line()
    if kind is Regressor and not methods.parse(method).supports_likelihood(Gaussian()):
        pytest.skip("it is for classes")
    model = kind(method=method, **testing._SETTINGS | {"device": "cuda"})
    assert model.fit(X, y).score(X, y) > 0.8

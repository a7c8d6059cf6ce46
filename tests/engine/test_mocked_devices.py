"""The choice of a device and what is done on it, with torch's answers made up."""

import threading
from contextlib import nullcontext

import pytest
import torch
from penalties import made_up_step
from support import Small, planned

import dubito
from dubito import Classifier, DubitoError
from dubito.engine import devices
from dubito.engine.devices import check_mixed_precision, resolve_device, without_cudnn
from dubito.methods import OverallDiversity
from dubito.methods.settings import Settings
from dubito.methods.shift.novelty import _pooled
from dubito.model.fitting import prepare
from dubito.uncertainty.likelihoods.categorical import Categorical

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def gpu(monkeypatch):
    """One GPU that works. The list has each device that was tried."""
    tried = []
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_try_out", tried.append)
    devices.gpu_works.cache_clear()
    yield tried
    devices.gpu_works.cache_clear()


def test_auto_tries_a_gpu_once_and_takes_it(gpu):
    assert [resolve_device("auto"), resolve_device("auto"), *gpu] == [CUDA] * 3


def test_a_gpu_that_is_counted_but_not_available(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_device("auto") == CPU
    with pytest.raises(DubitoError, match="not available"):
        resolve_device("cuda")


def test_a_gpu_that_fails_its_trial_gives_one_warning(gpu, monkeypatch):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available\nMore advice")

    monkeypatch.setattr(devices, "_try_out", fail)
    with pytest.warns(UserWarning, match=r"no kernel image is available\)") as caught:
        assert resolve_device("auto") == resolve_device("auto") == CPU
    assert len(caught) == 1


def test_the_trial_passes_on_a_sound_device():
    assert devices.gpu_works(CPU)


def test_mps_is_taken_only_by_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert (resolve_device("auto"), resolve_device("mps").type) == (CPU, "mps")


def test_maps_leave_mps_before_they_are_pooled():
    class OnMps(torch.Tensor):
        is_mps = True

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            assert "pool" not in func.__name__
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.arange(2.0 * 15 * 15).reshape(2, 1, 15, 15)
    assert _pooled(x.as_subclass(OnMps)).equal(_pooled(x))


def test_emulated_bfloat16_does_not_count(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation
    )
    with pytest.raises(DubitoError, match="no bfloat16"):
        check_mixed_precision(CUDA)


def test_uniform_inputs_are_drawn_on_the_device_of_the_batch(blobs, monkeypatch):
    monkeypatch.setattr("dubito.methods.diversity.overall.generator", lambda *a, **k: None)
    plan = OverallDiversity(members=3, weight=1, decay=1).coupled(*planned(*blobs))
    step, x = made_up_step(), torch.empty(3, 6, 4, device="meta")
    assert plan.penalty(step._replace(x=x, forward=lambda x, training: step.outputs)) < 0


@pytest.fixture
def precision(monkeypatch):
    """The user has set cuDNN's flags, the precision in the way that cudnn.flags() cannot read."""
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    conv = torch.backends.cudnn.conv
    before, conv.fp32_precision = conv.fp32_precision, "ieee"
    yield
    conv.fp32_precision = before


@pytest.mark.usefixtures("precision")
def test_cudnn_alone_is_turned_off_and_threads_leave_it_on():
    cudnn, seen = torch.backends.cudnn, []

    def work():
        with without_cudnn(CUDA):
            first_done.wait(5)
            seen.append((cudnn.enabled, cudnn.benchmark, cudnn.conv.fp32_precision))

    first_done, second = threading.Event(), threading.Thread(target=work)
    with without_cudnn(CUDA):
        second.start()
        second.join(0.05)
    first_done.set()
    second.join()
    assert (seen, cudnn.enabled) == ([(False, True, "ieee")], True)


class Branching(Small):
    def forward(self, x):
        return super().forward(x if x.isfinite().all() else x.nan_to_num())


@pytest.mark.usefixtures("precision")
@pytest.mark.parametrize("method", ["swag-hessian(samples=2)", "laplace(structure=all-diagonal)"])
def test_gradients_are_taken_whatever_the_precision(blobs, method):
    X, y = blobs[0][:40], blobs[1][:40]
    model = Classifier(Branching, method, epochs=2, execution="loop", device="cpu").fit(X, y)
    assert "fgsm" in set(dubito.evaluate(model, X[:6], y[:6], shifts=["fgsm"]).to_frame()["shift"])


@pytest.mark.parametrize(
    ("settings", "device"),
    [
        ({}, CPU),
        ({"device": "cuda"}, CUDA),
        ({"execution": "graph"}, CUDA),
        ({"net": "mlp(hidden=[1000, 1000])"}, CUDA),
        ({"net": Small}, CUDA),
    ],
)
def test_auto_leaves_a_small_built_in_network_on_the_cpu(gpu, blobs, settings, device):
    assert prepare(Settings(**settings), Categorical, *blobs).plan.runtime.device == device

"""CUDA's own graphs and streams."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from dubito.core.tensor_batch import InputBatch, tensors_in
from dubito.engine.replay.tape import Tape
from dubito.engine.runner import ChainedRunners, Runner


def capture(
    step: Callable[[], None], device: torch.device, generators: Sequence[torch.Generator]
) -> torch.cuda.CUDAGraph:
    """A graph of the step, which is also run once."""
    graph = torch.cuda.CUDAGraph()
    with _on_a_side_stream(device):
        # A failed capture can leave CUDA unusable, so obstacles are looked for first. That also
        # makes the libraries' workspaces for this stream.
        Tape(step, generators, keep=False)
        torch.cuda.synchronize(device)
        for generator in generators:
            graph.register_generator_state(generator)
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
    return graph


@contextmanager
def _on_a_side_stream(device: torch.device) -> Iterator[None]:
    main, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


class ParallelRunners(ChainedRunners):
    """Each runner trains on a stream of its own. Autograd takes each backward to its forward's."""

    def __init__(self, runners: Sequence[Runner], device: torch.device) -> None:
        super().__init__(runners)
        self.streams = [torch.cuda.Stream(device) for _ in runners]

    def __call__(self, x: InputBatch, training: bool) -> Tensor:
        if not training:
            return super().__call__(x, training)
        main, outputs = torch.cuda.current_stream(x.device), []
        parts = x.split([runner.members for runner in self.runners])
        for runner, part, stream in zip(self.runners, parts, self.streams, strict=True):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                outputs.append(runner(part, training))
            # Or the allocator could hand out memory that another stream still reads.
            outputs[-1].record_stream(main)
            for tensor in tensors_in(part):
                tensor.record_stream(stream)
        for stream in self.streams:
            main.wait_stream(stream)
        return torch.cat(outputs)

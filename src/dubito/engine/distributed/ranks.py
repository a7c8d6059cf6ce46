"""Sharing members among processes. They talk over gloo, whatever device they train on."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from dubito.errors import DubitoError
from dubito.storage import archive

# A rank waits this long for another's epoch. One that dies is noticed at once, by its socket.
_PATIENCE = timedelta(hours=12)
_MEETINGS = itertools.count()
# A launcher sets them all. A cluster's shell may set some, for a process that is alone.
_RENDEZVOUS = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_stores: list[Any] = []
_ALONE = ContextVar("alone", default=False)


class RankLost(DubitoError):
    """Another process of the run has ended."""


class Ranks:
    """The processes of one run, seen from one of them. By default there is only this one."""

    def __init__(self, store: Any = None, rank: int = 0, size: int = 1, local: bool = False):
        self.rank, self.size = rank, size
        self._group: Any = None
        self._store, self._queues = store, itertools.count()
        if size > 1:
            gloo: Any = dist.ProcessGroupGloo
            try:
                if local:
                    options = gloo._Options()
                    options._devices = [gloo.create_device(hostname="127.0.0.1")]
                    options._timeout = _PATIENCE
                self._group = gloo(store, rank, size, options if local else _PATIENCE)
            except RuntimeError as error:
                raise self._lost() from error

    def close(self) -> None:
        """Hang up, so that no other rank waits for this one."""
        self._group = None

    def share_of(self, members: int, rank: int | None = None) -> range:
        """A rank's members. One with none of its own repeats a member, to stay in step."""
        busy = min(self.size, members)
        rank = (self.rank if rank is None else rank) % busy
        return range(-(-rank * members // busy), -(-(rank + 1) * members // busy))

    def turns(self, count: int) -> Iterator[int]:
        """Numbers below `count`, each of which goes to whichever rank asks for it first."""
        queue = f"queue/{next(self._queues)}"
        try:
            while (number := self._store.add(queue, 1) - 1) < count:
                yield number
        except RuntimeError as error:
            raise self._lost() from error

    def exchange(self, value: Any) -> list[Any]:
        """Every rank's value. It travels as JSON and tensors, never as a pickle."""
        if self.size == 1:
            return [value]
        blob = torch.frombuffer(bytearray(archive.pack(value)), dtype=torch.uint8)
        lengths = [int(length) for length in self._all(torch.tensor([len(blob)]))]
        blobs = self._all(torch.cat([blob, blob.new_zeros(max(lengths) - len(blob))]))
        pairs = zip(blobs, lengths, strict=True)
        return [archive.unpack(each[:length].numpy().tobytes()) for each, length in pairs]

    def gather(self, items: Sequence[Any], members: int) -> list[Any]:
        """From one item for each of this rank's members, one for every member."""
        return [item for share in self.exchange(items)[:members] for item in share]

    def everyone(self, local: Tensor, members: int) -> Tensor:
        """As `gather`, along a tensor's first axis. Gradients flow to this rank's part."""
        if self.size == 1:
            return local
        sizes = [len(self.share_of(members, rank)) for rank in range(min(self.size, members))]
        padded = torch.zeros(max(sizes), *local.shape[1:], dtype=local.dtype)
        padded[: len(local)] = local.detach()
        pairs = zip(self._all(padded), sizes, strict=False)
        parts = [part[:size].to(local.device) for part, size in pairs]
        parts[self.rank % len(parts)] = local
        return torch.cat(parts)

    def _all(self, tensor: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        try:
            self._group.allgather([parts], [tensor]).wait()
        except RuntimeError as error:
            raise self._lost() from error
        return parts

    def _lost(self) -> RankLost:
        return RankLost(
            f"Rank {self.rank} lost contact with another of the {self.size} training processes, "
            "which has died or failed. See its output for the cause. With checkpoint= set, "
            "the same command resumes the run."
        )


@contextmanager
def alone() -> Iterator[None]:
    """Within it, a fit does not meet the other processes, which have fits of their own."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def launched() -> Ranks:
    """The processes that torchrun, or the user's own process group, has started."""
    if _ALONE.get():
        return Ranks()
    if dist.is_available() and dist.is_initialized():
        world: Any = dist.group.WORLD
        store, rank, size = world.get_group_store(), world.rank(), world.size()
    elif all(map(os.environ.get, _RENDEZVOUS)) and int(os.environ["WORLD_SIZE"]) > 1:
        # A store of our own leaves the default process group for the user to make.
        if not _stores:
            _stores.append(next(dist.rendezvous("env://")))
        store, rank, size = _stores[0]
    else:
        return Ranks()
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return Ranks(dist.PrefixStore(f"dubito/{restart}/{next(_MEETINGS)}", store), rank, size)

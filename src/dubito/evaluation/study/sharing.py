"""One study on several processes, which need share no disk.

Each process takes the next model that nobody has taken, and trains it alone. Then every machine's
folder is given all the models, and the cells are shared out in the same way.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import lru_cache

import torch

from dubito.engine.distributed.ranks import RankLost, Ranks, alone, launched
from dubito.errors import Diverged, DubitoError
from dubito.evaluation.study.folder import key, locked
from dubito.evaluation.study.job import Job
from dubito.storage.files import PathLike, write_atomically


@contextmanager
def ranks_writing_to(out: PathLike) -> Iterator[Ranks]:
    """The processes that torchrun has started, if any. The first holds the folder's lock."""
    try:
        with closing(launched()) as ranks, nullcontext() if ranks.rank else locked(out):
            yield ranks
    except RankLost as error:
        raise DubitoError(
            "Another process of this study has died or failed; see its output for the cause. "
            "Every finished model and cell is kept, and the same command resumes the study."
        ) from error


def complete_together(
    jobs: Sequence[Job], ranks: Ranks, say: Callable[[str], None], bars: bool
) -> dict[str, str]:
    """Do what no process has yet, and give a note on each entry that diverged."""
    jobs = sorted(jobs, key=lambda job: job.seed)
    if len(set(ranks.exchange(key([[f.name for f in job.files()] for job in jobs])))) > 1:
        raise DubitoError(
            "The processes were given different studies or data. Give every machine the same "
            "study file, flags and data sets."
        )
    _pool_files(jobs, ranks)
    with alone():
        lost = _train(jobs, ranks, say, bars)
        _pool_files(jobs, ranks)
        _score([job for job in jobs if job.entry.label not in lost], ranks, say)
    _pool_files(jobs, ranks)
    return lost


def _train(
    jobs: Sequence[Job], ranks: Ranks, say: Callable[[str], None], bars: bool
) -> dict[str, str]:
    # The first rank's list counts, since another may already be writing to a shared folder.
    todo = ranks.exchange([i for i, job in enumerate(jobs) if job.needs_training()])[0]
    if len(todo) < len(jobs) and not ranks.rank:
        say(f"{len(jobs) - len(todo)} of {len(jobs)} models are already trained.")
    failures: list[tuple[int, str]] = []
    for count, number in enumerate(ranks.turns(len(todo))):
        job, shown = jobs[todo[number]], bars and not ranks.rank
        if not count:
            job.warm_up(shown)
        say(f"[{number + 1}/{len(todo)}, rank {ranks.rank}] {job.entry.label}, seed {job.seed}")
        try:
            job.model(shown)
        except Diverged as error:
            failures.append((todo[number], job.left_out(error)))
            say(failures[-1][1])
    everyones = sorted(
        (each for theirs in ranks.exchange(failures) for each in theirs), reverse=True
    )
    return {jobs[index].entry.label: note for index, note in everyones}


def _score(jobs: Sequence[Job], ranks: Ranks, say: Callable[[str], None]) -> None:
    trials = [job.trials() for job in jobs]
    cells = [(i, k) for i, job in enumerate(jobs) for k, t in enumerate(trials[i]) if job.lacks(t)]
    todo = ranks.exchange(cells)[0]
    shares = len({index for index, _ in todo}) > 1

    @lru_cache(1)
    def scorer(index: int) -> Callable[..., None]:
        return jobs[index].scorer(jobs[index].model(bars=False), shares)

    done = 0
    for number in ranks.turns(len(todo)):
        index, place = todo[number]
        scorer(index)(trials[index][place])
        done += 1
    say(f"Rank {ranks.rank} scored {done} of {len(todo)} cells.")


def _pool_files(jobs: Sequence[Job], ranks: Ranks) -> None:
    """Give every process's folder each file that any has. Only places in a list name a file."""
    ranks.exchange(None)  # Whoever shares this folder has then finished writing.
    held = ranks.exchange([[*job.files().values()] for job in jobs])
    for number, job in enumerate(jobs):
        files, each = [*job.files()], [*zip(*(theirs[number] for theirs in held), strict=True)]
        owners = {place: has.index(True) for place, has in enumerate(each) if len(set(has)) > 1}
        if not owners:
            continue
        mine = {
            str(place): torch.frombuffer(bytearray(files[place].read_bytes()), dtype=torch.uint8)
            for place, owner in owners.items()
            if owner == ranks.rank
        }
        sent = ranks.exchange(mine)
        for place, owner in owners.items():
            if not each[place][ranks.rank]:
                write_atomically(files[place], sent[owner][str(place)].numpy().tobytes())
    ranks.exchange(None)

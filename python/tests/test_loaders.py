import contextlib
import functools
import itertools
import random
import time
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, Sampler, SubsetRandomSampler

from changes.loader_workers import LoaderWorkers

SAMPLES = 12


class Samples:
    def __init__(self, case):
        self.case, self.generator, self.seen, self.offset = case, np.random.default_rng(0), 0, 0
        self.cache, self.counter = [None] * SAMPLES, itertools.count() if case == "iterator" else None
        self.labels = np.zeros((SAMPLES, 10**5 if case.startswith("large") else 1))
        self.first_offset = functools.lru_cache(None)(lambda index: self.offset)

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        time.sleep(0.002)
        if self.case == "generator":
            return self.generator.normal()
        if self.case == "lru-cache":
            return self.first_offset(index) + 0.0
        if self.case == "iterator":
            return next(self.counter)
        if self.case == "counter" or (self.case == "rare" and index == 7):
            self.seen += 1
        if self.case == "cache" and self.cache[index] is None:
            self.cache[index] = self.offset + 1
        return index + 100 * self.seen + self.offset + (self.cache[index] or 0) + self.labels[index, 0]


def epochs(case):
    torch.manual_seed(0)
    data, seen = Samples(case), []
    loader = DataLoader(data, shuffle=True)
    for _ in range(2):
        for count, batch in enumerate(loader):
            seen.append(batch.item())
            data.offset += 1000 * (case == "script" and count == 5)
            data.labels += case.endswith("labels") and count == 5
        data.offset += 0.5
    return seen, torch.rand(1).item()


@pytest.mark.parametrize(
    "case",
    [
        "plain",
        "generator",
        "iterator",
        "counter",
        "cache",
        "rare",
        "script",
        "labels",
        "large-labels",
        "large",
        "lru-cache",
    ],
)
def test_workers_give_the_batches_that_the_script_would_have_had(install, case):
    expected = epochs(case)
    change = install(LoaderWorkers(2), model=None)
    assert epochs(case) == expected
    assert (change.reason is None, change.uses == 2 * (SAMPLES - 2)) == (case in ("plain", "large"),) * 2


def test_augmentations_differ_from_sample_to_sample_and_from_epoch_to_epoch(install):
    class Augmented(Samples):
        def __getitem__(self, index):
            time.sleep(0.002)
            return np.random.rand()

    change, loader = install(LoaderWorkers(2), model=None), DataLoader(Augmented("plain"))
    assert len({batch.item() for _ in range(2) for batch in loader}) == 2 * SAMPLES and change.uses > 0


def test_batches_can_be_kept_and_one_that_cannot_travel_or_fails_loses_no_other(install):
    class Local(int):
        pass

    def collate(rows):
        if rows == [9]:
            raise ValueError
        return Local(6) if rows == [6] else torch.tensor(rows[0])

    change, batches, kept = (
        install(LoaderWorkers(2), model=None),
        iter(DataLoader(Samples("plain"), collate_fn=collate)),
        [],
    )
    for _ in range(SAMPLES):
        with contextlib.suppress(ValueError):
            kept.append(next(batches))
    assert list(map(int, kept)) == [*range(9), 10, 11] and change.uses == 4 and not kept[3].is_shared()


def test_a_stream_and_a_sampler_of_the_scripts_own_get_no_workers(install):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(SAMPLES))

    class Own(Sampler):
        def __iter__(self):
            return iter(range(SAMPLES))

    change = install(LoaderWorkers(2), model=None)
    for loader in (DataLoader(Stream()), DataLoader(Samples("plain"), sampler=Own())):
        assert [batch.item() for batch in loader] == list(range(SAMPLES))
    assert change.uses == 0


SHARED_GENERATOR = random.Random()


def draws(count):
    return [SHARED_GENERATOR.random() for _ in range(count)]


class Jitter:
    def __init__(self):
        self.value = draws(1)[0]


class RarelyAugmented(Samples):
    """What `case` names runs only from the sixth sample on."""

    def __init__(self, case):
        super().__init__(case)
        SHARED_GENERATOR.seed(0)
        self.table, self.library = {"shift": 0}, Mock(side_effect=np.random.default_rng(0).normal)

    def __getitem__(self, index):
        time.sleep(0.002)
        return self.rare() if index > 4 else 0.0

    def rare(self):
        if self.case == "method":
            return self.noise()
        if self.case == "function":
            return draws(1)[0]
        if self.case == "constructor":
            return Jitter().value
        return self.library() if self.case == "library" else self.table["shift"]

    def noise(self):
        return self.generator.normal()


@pytest.mark.parametrize("case", ["method", "function", "constructor", "library", "setting"])
def test_state_counts_also_where_only_a_rare_method_uses_it(install, case):
    def run():
        data, seen = RarelyAugmented(case), []
        for count, batch in enumerate(itertools.chain(DataLoader(data), DataLoader(data))):
            seen.append(batch.item())
            data.table["shift"] += case == "setting" and count == 6
        return seen

    expected, change = run(), install(LoaderWorkers(2), model=None)
    assert run() == expected and change.uses >= 3


@pytest.mark.parametrize("way", ["numpy", "data", "none"])
@pytest.mark.parametrize("shape", [(SAMPLES, 100), (SAMPLES, 2 * 10**5), (SAMPLES + 1, 2 * 10**5)])
def test_a_write_that_a_tensors_version_does_not_count_is_seen(install, way, shape):
    data, seen = Samples("plain"), []
    data.labels, change = torch.zeros(shape), install(LoaderWorkers(2), model=None)
    for count, batch in enumerate(DataLoader(data)):
        seen.append(batch.item())
        if count == 5 and way != "none":
            (data.labels.numpy() if way == "numpy" else data.labels.data)[:] = 100
    assert seen == [index + 100 * (index > 5 and way != "none") for index in range(SAMPLES)]
    assert change.uses == (0 if shape[0] > SAMPLES else SAMPLES - 2 if way == "none" else 4)


@pytest.mark.parametrize("case", ["generator", "wrapped", "list", "batches", "longer", "subset", "shared-generator"])
def test_a_sampler_that_follows_the_training_is_not_read_ahead(install, case):
    def run():
        torch.manual_seed(0)
        order, generator, seen = list(range(SAMPLES)), torch.Generator().manual_seed(0), []
        batches, data = [[index] for index in order], Samples("plain")
        options = {
            "generator": {"batch_sampler": ([order[index]] for index in range(SAMPLES))},
            "wrapped": {"batch_sampler": BatchSampler(map(order.__getitem__, range(SAMPLES)), 1, False)},
            "list": {"sampler": order},
            "batches": {"batch_sampler": batches},
            "longer": {"sampler": order},
            "subset": {"sampler": SubsetRandomSampler(order)},
            "shared-generator": {"sampler": RandomSampler(data, True, 40, generator)},
        }
        for count, batch in enumerate(DataLoader(data, **options[case])):
            seen += [batch.item(), torch.rand(1, generator=generator).item()]
            if case == "longer":
                order += [3] * (count == SAMPLES - 1)
            elif count == 5:
                order.reverse()
                batches[7][0] = 0
        return seen

    expected, change = run(), install(LoaderWorkers(2), model=None)
    assert run() == expected
    assert (change.uses == 0) == (case in ("generator", "wrapped"))

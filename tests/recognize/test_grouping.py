import numpy as np

from pulseid.recognize.grouping import Groups, signatures
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters
from tests.benchmarks.accuracy_grouping import score
from tests.trainer.records import table


def signed(*columns):
    return signatures(table(*columns).standard_arrays()[0])


def test_simulated_strangers_fall_into_few_and_pure_groups():
    emitters = invent_emitters(24, 50)
    purity, needed = score(*simulate_catalogue(emitters, 4_800, 50, imbalance=1))
    assert purity > 0.9
    assert needed < 1.3 * sum(len(each.modes) for each in emitters)


def test_groups_do_not_depend_on_how_the_rows_are_cut():
    rows = signatures(simulate_catalogue(invent_emitters(8, 1), 500, 1)[0].standard_arrays()[0])
    groups = Groups.empty()
    parts = [groups.assign(part) for part in np.array_split(rows, 37)]
    assert np.array_equal(np.concatenate(parts), Groups.empty().assign(rows))


def test_drift_is_one_emitter_and_another_pri_or_width_is_not():
    rf_mhz = [433.92, 433.93, 433.92, 433.92, 434.5, 433.92]
    rows = signed(rf_mhz, [1000, 1005, 1100, 1000, 1000, np.nan], [10, 10.2, 10, 14, 10, 10])
    assert Groups.empty().assign(rows).tolist() == [1, 1, 2, 3, 4, 5]


def test_a_flood_of_noise_displaces_neither_an_emitter_nor_a_newcomer():
    groups, noise = Groups.empty(slots=8), iter(np.geomspace(10, 1000, 400))
    (old,) = set(groups.assign(signed([9000.0] * 3)))
    groups.assign(signed([next(noise) for _ in range(100)]))
    found = [groups.assign(signed([9000.0, 5000.0, next(noise), next(noise)])) for _ in range(50)]
    assert {each[0] for each in found} == {old}
    assert len({each[1] for each in found}) == 1

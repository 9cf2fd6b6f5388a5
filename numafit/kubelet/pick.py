"""Kubelet's ordinary pick: whole units while they fit, always from the fullest first."""

from collections.abc import Callable, Iterable, Sequence

from numafit.kubelet.machine import Machine

# A stage is given the machine, the pool and the CPUs still needed, and returns those it takes.
Stage = Callable[[Machine, int, int], int]


def pick(machine: Machine, stages: Sequence[Stage], pool: int, count: int) -> int:
    """`count` CPUs, given a pool that has at least so many. `_take_intact` can reach beyond it."""
    picked = 0
    for stage in stages:
        if taken := stage(machine, pool & ~picked, count):
            picked |= taken
            count -= taken.bit_count()
            if not count:
                break
    return picked


def stages_for(*, by_cache: bool, across_cores: bool, odd_needs_match: bool) -> tuple[Stage, ...]:
    def caches(machine: Machine, pool: int, need: int) -> int:
        return _take_caches(machine, pool, need, odd_needs_match)

    last = (_take_by_number,) if across_cores else (_take_cores, _take_threads)
    return (_take_units, *([caches] if by_cache else []), *last)


def nodes_in_order(machine: Machine, pool: int) -> list[int]:
    if machine.sockets_are_outer:
        return _inner_in_order(machine, pool)
    return _fullest_first(machine.outer, pool)


def _fullest_first(units: Iterable[int], pool: int) -> list[int]:
    present = [unit for unit in units if unit & pool]
    if len(present) > 1:
        present.sort(key=lambda unit: (unit & pool).bit_count())
    return present


def _nested(parents: list[int], children: dict[int, list[int]], pool: int) -> list[int]:
    """Children by their parent's rank, then their own. One that has two parents comes once."""
    order: dict[int, None] = {}
    for parent in parents:
        present = [child for child in children[parent] if child & parent & pool]
        order |= dict.fromkeys(_fullest_first(present, pool))
    return list(order)


def _inner_in_order(machine: Machine, pool: int) -> list[int]:
    outer = _fullest_first(machine.outer, pool)
    return outer if machine.levels_coincide else _nested(outer, machine.inner_of, pool)


def _take_intact(units: Iterable[int], pool: int, need: int, average: int = 0) -> int:
    """Kubelet calls a core or a socket intact when the pool has the `average` one's CPUs of it.

    It then takes the whole unit. Where they differ in size, that includes CPUs that are reserved
    or another pod's, and a large unit that is wholly free is never intact.
    """
    taken = 0
    for unit in units:
        size = unit.bit_count()
        if size <= need and (unit & pool).bit_count() == (average or size):
            taken |= unit
            need -= size
    return taken


def _take_units(machine: Machine, pool: int, need: int) -> int:
    """Whole sockets and NUMA nodes, the outer level first."""
    if need < machine.smallest_unit:
        return 0
    per_socket = machine.cpus.bit_count() // len(machine.sockets)
    per_outer, per_inner = (per_socket, 0) if machine.sockets_are_outer else (0, per_socket)
    outer = _take_intact(_fullest_first(machine.outer, pool), pool, need, per_outer)
    pool, need = pool & ~outer, need - outer.bit_count()
    return outer | _take_intact(_inner_in_order(machine, pool), pool, need, per_inner)


def _take_caches(machine: Machine, pool: int, need: int, odd_needs_match: bool) -> int:
    """Whole cache groups, then the first group whose lowest cores hold exactly the rest."""
    order = _nested(nodes_in_order(machine, pool), machine.caches_of, pool)
    taken = 0
    if need >= machine.cpus.bit_count() // len(machine.caches):
        taken = _take_intact(order, pool, need)
        pool, need = pool ^ taken, need - taken.bit_count()
    cores = -(-need // machine.threads) if odd_needs_match else need // machine.threads
    may_drop = odd_needs_match and need % 2 == 1 and machine.threads > 1
    for cache in order if need else ():
        if (cache & pool).bit_count() < need:
            continue
        offered = sum([core & pool for core in machine.cores_of[cache] if core & pool][:cores])
        if may_drop and offered.bit_count() > need:
            offered ^= 1 << offered.bit_length() - 1
        if offered.bit_count() == need:
            return taken | offered
    return taken


def _take_cores(machine: Machine, pool: int, need: int) -> int:
    units = _inner_in_order(machine, pool)
    if machine.cores_differ:
        cores = dict.fromkeys(core for unit in units for core in machine.cores_of[unit])
        return _take_intact(cores, pool, need, machine.threads)
    taken, wanted, intact = 0, need // machine.threads, machine.intact_cores(pool)
    for unit in units:
        if not wanted:
            break
        chosen = _lowest(intact & unit, wanted)
        wanted -= chosen.bit_count()
        taken |= machine.cores_from(chosen)
    return taken


def _take_threads(machine: Machine, pool: int, need: int) -> int:
    """Single CPUs, from the cores that have the fewest left."""
    taken = 0
    for unit in _inner_in_order(machine, pool):
        here = pool & unit
        cores = [core & here for core in machine.cores_of[unit] if core & here]
        for core in sorted(cores, key=int.bit_count):
            taken |= _lowest(core, need - taken.bit_count())
            if taken.bit_count() == need:
                return taken
    return taken


def _take_by_number(machine: Machine, pool: int, need: int) -> int:
    """Single CPUs in ascending order within each socket, for `distribute-cpus-across-cores`."""
    if machine.sockets_are_outer:
        sockets = _fullest_first(machine.outer, pool)
    else:
        sockets = _inner_in_order(machine, pool)
    taken = 0
    for socket in sockets:
        taken |= _lowest(socket & pool, need - taken.bit_count())
    return taken


def _lowest(cpus: int, count: int) -> int:
    if cpus.bit_count() <= count:
        return cpus
    rest = cpus
    for _ in range(count):
        rest &= rest - 1
    return cpus ^ rest

"""The compiler's seed: what torch.compile writes for a contract's reference, as one candidate."""

from ...compiler.builder import Builder
from ...compiler.inductor.api import written_seed
from ...compiler.inductor.records import Written, too_long
from ...contracts import Contract, Oracle, Stock
from ...contracts.oracle.oracle import cores
from ...contracts.oracle.stock import trial_cache
from ...contracts.schema.domain import domain_shapes
from ...kcoral.devices.sim.compiled import priced_rows, with_picks
from ...kcoral.devices.sim.narrowing import narrowed_rows

DOMAIN_DRAWS = 8  # A shape that no variant serves yet gets one, so these find the gaps between them.


def compiler_seed(contract: Contract) -> Written:
    """Its `source` builds under the contract's rules. Otherwise that is empty, and `failure` says why."""
    with Builder() as builder, Oracle(contract) as oracle:
        return seed_from(Stock(oracle, trial_cache(processes=cores())), builder)


def seed_from(stock: Stock, builder: Builder) -> Written:
    contract = stock.oracle.contract
    if cause := too_long(stock.oracle.work(contract.rows[0].axes)):
        return Written(failure=cause)
    sampled = [axes for draw in range(DOMAIN_DRAWS) for axes in domain_shapes(contract, draw)]
    seed = written_seed(contract, [*narrowed_rows(contract), *sampled])
    if seed.failure:
        return seed
    has_choices = any(len(tuning.settings) > 1 for row in seed.tunings for tuning in row)
    source = with_picks(seed, priced_rows(stock)) if has_choices else seed.source
    unseen = domain_shapes(contract, DOMAIN_DRAWS)
    signatures = [*map(contract.signature, (*contract.probes, *(row.axes for row in contract.rows), *unseen))]
    build = builder.build(source, signatures, languages=contract.languages, library_ops=contract.library_ops)
    if build.ruled_out:
        return Written(failure="it fixes a size that the contract's `domain` lets vary")
    if not build.plans:
        return Written(failure=f"its code does not build: {build.findings[-1].message.splitlines()[0]}")
    return Written(source=source)

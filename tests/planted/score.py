"""Count the faults that the suite catches.

    PYTHONPATH=tests python -m planted.score SEED [COUNT]   # faults drawn from the grammar
    PYTHONPATH=tests python -m planted.score by_hand [FAULT ...]

A drawn fault gets only the cases whose programs reach its trigger, until one catches it. That saves
only time.
"""

import collections
import sys

from planted import FAULTS
from planted._sites import full_name, sites
from planted.grammar import drawn_faults
from xlacore import XlaError
from xlacore.conformance._cases import FormsCheck, Mismatch, ProgramCheck, all_cases
from xlacore.conformance._runner._coverage import is_usual
from xlacore.passes import Capabilities


def _fails(check, backend):
    try:
        check(backend)
    except Mismatch:
        return True
    except XlaError:  # such as a case for several devices
        pass
    return False


def _cases(is_full):
    usual = (case for case in all_cases().values() if not case.is_optional and not case.is_open)
    return [case for case in usual if is_usual(case, Capabilities()) != is_full]


def catches(faults, cases, everywhere=False):
    """Yield each drawn fault that a case of its op catches, or any case, with that case's id."""
    left = list(faults)
    for case in cases:
        near = [fault for fault in left if everywhere or full_name(fault.label) == case.op]
        if not near or case.needs_devices:
            continue
        if not isinstance(check := case.make(), ProgramCheck):
            continue
        reached, by_op = collections.defaultdict(set), collections.defaultdict(list)
        for fault in near:
            by_op[full_name(fault.label)].append(fault)
        for site in sites(check.program.module):
            for fault in by_op[site.op.name]:
                if fault.may_fire(site):
                    reached[fault].add(site.results[0])
        for fault, results in reached.items():
            part = check
            if isinstance(check, FormsCheck):
                forms = [
                    f for f in check.forms if any(o.results[0] in results for o in f.operations)
                ]
                part = FormsCheck.of(forms or check.forms, check.styles)
            if _fails(part, fault.backend()):
                left.remove(fault)
                yield fault, case.id


def score(seed, count=300, levels=("default", "full")):
    """Print the faults that each level misses, and return how many it catches."""
    left, caught = drawn_faults(seed, count), {}
    for level in levels:
        found = dict(catches(left, _cases(level == "full"), everywhere=True))
        left = [fault for fault in left if fault not in found]
        caught[level] = count - len(left)
        print(*(f"missed: {fault}" for fault in left), sep="\n")
        print(f"the {level} level catches {caught[level]} of {count}", flush=True)
    return caught


def catch_by_hand(name):
    """Return the id of a case of the default level that catches a fault that is planted by hand."""
    fault = FAULTS[name]
    ops = fault.ops if fault.is_compiled or fault.ops else ("runtime",)
    backend = fault.factory(device_count=fault.device_count)
    cases = sorted(_cases(False), key=lambda c: ("forms_" in c.id, c.op not in ops))
    cases.sort(key=lambda case: case.op not in (*ops, "company"))
    return next((case.id for case in cases if _fails(case.make(), backend)), None)


if __name__ == "__main__":
    if sys.argv[1] == "by_hand":
        for name in sys.argv[2:] or FAULTS:
            print(name, catch_by_hand(name) or "MISSED", flush=True)
    else:
        score(*map(int, sys.argv[1:]))

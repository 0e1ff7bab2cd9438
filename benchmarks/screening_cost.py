"""The time of the reference experiment with the screen, as a multiple of its time without. The runs take turns."""

import resource
from statistics import median

from measure import data_settings, header, parser, row, whole_run

CASES = {
    "screen off": {"screening.enabled": False},
    "no reference": {},
    "500 reference examples": {"data.reference": 500},
}


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--repeats", type=int, default=5)
    arguments.add_argument("--cores", type=int, default=2)
    given = arguments.parse_args()
    clock, processor = {name: [] for name in CASES}, {name: [] for name in CASES}
    for _ in range(given.repeats):
        for name, settings in CASES.items():
            before = processor_seconds()
            clock[name].append(whole_run(data_settings("fashion-mnist", given.data) | settings, given.cores)[0])
            processor[name].append(processor_seconds() - before)
    header("whole `entire run`", "seconds", "added", "processor seconds", "added")
    for name in CASES:
        cells = [(median(times[name]), median(times["screen off"])) for times in (clock, processor)]
        row(name, *(cell for own, off in cells for cell in (f"{own:.1f}", f"{own / off - 1:.0%}")))


if __name__ == "__main__":
    main()

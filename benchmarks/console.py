"""How long the console's pages take with 10,000 clients and 1,000 rounds, beside one reading of that ledger.

The ledger is written directly, with no training. A real `entire console` serves it, and is asked over HTTP.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import httpx
import numpy as np
import psutil

import entire
from entire.contracts.money import Terms
from entire.ledger import entries
from entire.ledger.bookkeeper import read_books
from entire.ledger.books import Books
from entire.ledger.journal import create_ledger

PRICE, CHEATS, REPEATS = 150, 100, 5
PAGES = {
    "overview": "",
    "partners": "/partners",
    "partners, the last page": "/partners?partners-page=99999",
    "partners, a search": "/partners?partners-search=client-042",
    "one partner": "/partners/one?name=client-05000",
    "decisions": "/decisions",
    "one case of held pay": "/decisions/ruling?name=client-00007",
    "results": "/results",
}


def history(model: Books, clients: int, rounds: int, cohort: int) -> Iterator[entries.Entry]:
    """The first clients fail the screen in every round, and their pay is held."""
    rng, names = np.random.default_rng(0), [f"client-{index:05}" for index in range(clients)]
    yield model.opened
    yield model.period.opened.model_copy(update={"rounds": rounds, "sizes": [], "added": 2 * PRICE * cohort * rounds})
    terms = Terms(cohort / clients, PRICE * rounds * cohort / clients / 100, Fraction(PRICE))
    yield entries.SignedUp(terms=[terms], clients=names, picks=[0] * clients, examples=[100] * clients)
    for number in range(1, rounds + 1):
        invited = np.sort(rng.choice(clients, cohort, replace=False)).tolist()
        failed = [index for index in invited if index < CHEATS]
        scores = {name: rng.random(cohort).round(3).tolist() for name in ("size", "fit")}
        yield entries.Invited(round=number, attempt=1, indexes=invited)
        yield entries.RoundEnded(
            round=number,
            attempt=1,
            delivered=invited,
            pay=[PRICE] * cohort,
            held={"doubted": failed},
            verdicts=entries.Verdicts(failed={"it is noise": failed}, scores=scores),
            metrics={"accuracy": 0.9 - 0.8 / number**0.5},
        )
    shared, alone = entries.Estimate(value=0.9), entries.Estimate(value=0.8)
    gain = entries.Estimate(value=0.1, low=0.05, high=0.15)
    own = {"examples": 20, "metric": "accuracy", "shared": shared, "alone": alone, "gain": gain}
    assert model.period.closed
    yield model.period.closed.model_copy(
        update={"by_client": [entries.ClientScores(client=one, **own) for one in names]}
    )


def write_ledger(folder: Path, clients: int, rounds: int, cohort: int) -> None:
    small = {"market": {"clients": 10}, "contracts": {"currency": "EUR", "currency_decimals": 2}}
    entire.run(small, out=folder.with_name("small"), set={"training.rounds": 1, "screening.enabled": False})
    folder.mkdir()
    create_ledger(folder, history(read_books(folder.with_name("small")), clients, rounds, cohort), {})


def measure(folder: Path) -> None:
    start = time.perf_counter()
    read_books(folder)
    reading, start = time.perf_counter() - start, time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "entire", "console", folder], stdout=subprocess.PIPE, text=True
    ) as console:
        try:
            link = next(line.strip() for line in console.stdout if "token=" in line)
            print(f"One reading of the ledger: {reading:.1f} s. Until the link: {time.perf_counter() - start:.1f} s.")
            origin = link.partition("/?")[0]
            browser = httpx.Client(base_url=f"{origin}/runs/run", follow_redirects=True, timeout=60, trust_env=False)
            browser.get(link)
            requests = {name: ("GET", f"{origin}/runs/run{page}", None) for name, page in PAGES.items()}
            requests["review a payout"] = ("POST", f"{origin}/runs/run/decisions", {"form": "payout"})
            print("| page | median (s) | slowest (s) | median, as a share of a reading |\n|---|---|---|---|")
            for name, (method, url, form) in requests.items():
                times = []
                for _ in range(REPEATS):
                    start = time.perf_counter()
                    browser.request(method, url, data=form, headers={"origin": origin}).raise_for_status()
                    times.append(time.perf_counter() - start)
                median = statistics.median(times)
                print(f"| {name} | {median:.2f} | {max(times):.2f} | {median / reading:.1%} |")
            print(f"The console holds {psutil.Process(console.pid).memory_info().rss / 1e6:,.0f} MB.")
        finally:
            console.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--cohort", type=int, default=1000, help="Clients in each round.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_ledger(Path(scratch, "run"), options.clients, options.rounds, options.cohort)
        measure(Path(scratch, "run"))


if __name__ == "__main__":
    main()

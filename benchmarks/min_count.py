"""What `min_count` costs the metrics that a server merges from its clients' answers, against scikit-learn's."""

import numpy as np
from scipy.special import softmax
from sklearn import metrics

from entire.evaluation.client_scores import tally_metrics
from entire.evaluation.metrics import Units
from entire.evaluation.predictions import Classified
from entire.evaluation.tally import merged

CLIENTS, DRAWS = 4, 100
NAMES = ("accuracy", "auroc", "average_precision", "balanced_accuracy")
CASES = {"two even classes": [0, 0], "a class of about 10%": [0, -3.5], "four even classes": [0, 0, 0, 0]}


def errors(offsets, rows, seed):
    """Of a calibrated model. NaN stands for a metric that is left out."""
    rng = np.random.default_rng(seed)
    scores = 1.5 * rng.normal(size=(CLIENTS * rows, len(offsets))) + offsets
    chances, labels = softmax(scores, axis=1), (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    clients = map(Classified, np.split(chances, CLIENTS), np.split(labels, CLIENTS))
    ours = tally_metrics(merged([client.tally(0, 5, standard=True) for client in clients]), Units())
    ranked = chances[:, 1] if len(offsets) == 2 else chances
    exact = (
        metrics.accuracy_score(labels, chances.argmax(axis=1)),
        metrics.roc_auc_score(labels, ranked, multi_class="ovr"),
        metrics.average_precision_score(labels, ranked),
        metrics.balanced_accuracy_score(labels, chances.argmax(axis=1)),
    )
    return [abs(ours.get(name, np.nan) - value) for name, value in zip(NAMES, exact, strict=True)]


def summary(found):
    known = found[~np.isnan(found)]
    missing = f", left out in {len(found) - len(known)}" if len(known) < len(found) else ""
    return f"{known.mean():.4f} ({known.max():.3f}){missing}" if len(known) else "left out"


if __name__ == "__main__":
    print(f"| labels | held-out rows a client | {' | '.join(NAMES)} |")
    for case, offsets in CASES.items():
        for rows in (25, 100, 500):
            found = np.array([errors(offsets, rows, seed) for seed in range(DRAWS)])
            print(f"| {case} | {rows} | {' | '.join(map(summary, found.T))} |")

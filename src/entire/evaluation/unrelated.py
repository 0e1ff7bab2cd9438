"""Whether a client's labels have anything to do with the model's predictions."""

import math

import numpy as np

from entire.evaluation.personal import personal_part
from entire.evaluation.predictions import Classified, Estimated, Predictions, Timed, softmax

_LITTLE, _CERTAIN = 0.2, 2.0  # Of a promised lead, and standard errors.


def is_explained(*parts: Predictions) -> bool:
    """Unless the predictions keep little of the lead over a constant that they promise, and clearly less than all.

    The `parts` count together. Honest clients differ in their base rates, so the predictions are first moved to this
    one's. Rows of one class cannot show anything.
    """
    own: Predictions
    constant: Predictions
    names = [name for name in parts[0].__dataclass_fields__ if name != "owners"]
    columns = [np.concatenate([getattr(part, name) for part in parts]) for name in names]
    if isinstance(parts[0], Timed):
        own = Timed(*columns)
        constant = Timed(0 * own.risks, own.times, own.events)
        promised = float(own.events.mean()) * math.log1p(own.risks.var()) / 2  # Roughly.
    elif isinstance(parts[0], Estimated):
        own = Estimated(*(column - column.mean() for column in columns))
        constant = Estimated(np.full(len(own.labels), own.predictions.mean()), own.labels)
        promised = float(own.predictions.var())
    else:
        scores, labels = np.log(columns[0] + 1e-30), columns[1]
        own = Classified(softmax(scores + personal_part(scores, labels)), labels)
        constant = Classified(np.broadcast_to(own.chances.mean(axis=0), own.chances.shape), own.labels)
        promised = float((own.chances * np.log((own.chances + 1e-12) / (constant.chances + 1e-12))).sum(axis=1).mean())
        if (own.labels == own.labels[0]).all():
            return True
    excess = own.losses() - constant.losses()
    lead, error = -excess.mean(), excess.std() / math.sqrt(len(excess))
    return bool(lead >= min(_LITTLE * promised, promised - _CERTAIN * error))

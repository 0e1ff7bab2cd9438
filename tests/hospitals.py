"""Synthetic tables of three hospitals, with the habits of real ones."""

import numpy as np
import pandas as pd

from entire.config.loading import build_config
from entire.data.corpus import load_corpus
from entire.data.tabular.encoding import Preprocessing

SETTINGS = {"file": "sites", "label": "grade", "missing": [-9], "label_threshold": 0}


def patients(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(30, 80, rows),
            "blood pressure": rng.normal(130, 15, rows).round(1),
            "chol": rng.normal(220, 40, rows).round().astype(int),
            "pain": rng.integers(1, 5, rows),
            "sex": rng.choice(["f", "m"], rows),
        }
    )
    risk = (frame["age"] - 55) / 12 + 1.5 * (frame["pain"] == 4) + rng.logistic(size=rows)
    frame["grade"] = np.clip(np.ceil(risk), 0, 4).astype(int)
    return frame.assign(chol=frame["chol"].where(rng.random(rows) > 0.15, -9))


def write_sites(folder):
    """East writes 1.0 for 1, and West has other headers in another order. Returns the rows by client."""
    sites = {"east": patients(120, 1), "north": patients(90, 2), "west": patients(60, 3)}
    (folder / "sites").mkdir(parents=True)
    sites["east"].astype({"pain": float, "grade": float, "chol": float}).to_csv(folder / "sites/east.csv", index=False)
    sites["north"].to_csv(folder / "sites/north.csv", index=False, sep=";", decimal=",")
    west = sites["west"].iloc[:, ::-1].rename(columns=lambda name: name.upper().replace(" ", "_"))
    west.to_parquet(folder / "sites/west.parquet")
    return sites


def model_inputs(corpus):
    """What a PyTorch model is given for all rows, held out or not."""
    return Preprocessing.model_validate(corpus.preprocessing).inputs(corpus.train.inputs)


def corpus_in(folder, seed=0, **changes):
    return load_corpus(build_config({"seed": seed, "data": SETTINGS | changes}, folder))


def followed(rows, seed):
    """Patients whose log hazard is age / 10 + stage, at sites with baselines of their own."""
    rng = np.random.default_rng(seed)
    age, stage, site = rng.normal(60, 10, rows).round(1), rng.integers(0, 3, rows), np.arange(rows) % 3
    event, end = rng.exponential(300 * np.exp(7 - age / 10 - stage + site / 3)), rng.uniform(0, 900, rows)
    days, died = np.ceil(np.minimum(event, end)).astype(int), (event < end).astype(int)
    return pd.DataFrame({"age": age, "stage": stage, "site": np.array(list("abc"))[site], "days": days, "died": died})

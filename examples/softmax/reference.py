"""Writes the example's data, and checks the job's results against the same training in NumPy."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).parent
ROWS, WIDTH, CLASSES, STEPS, RATE = 200, 16, 10, 100, 0.5


def write_data() -> None:
    """Points scattered round one centre per class. The last feature is 1, for the bias."""
    rng = np.random.default_rng(1)
    labels = rng.integers(CLASSES, size=ROWS)
    centres = rng.normal(size=(CLASSES, WIDTH))
    features = centres[labels] + rng.normal(size=(ROWS, WIDTH))
    features[:, -1] = 1
    np.save(HERE / "features.npy", features.astype(np.float32))
    np.save(HERE / "labels.npy", labels)


def train(
    features: NDArray[np.float64], labels: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    weights = np.zeros((WIDTH, CLASSES))
    curve = np.zeros(STEPS)
    for step in range(STEPS):
        scores = features @ weights
        scores -= np.logaddexp.reduce(scores, axis=1, keepdims=True)
        curve[step] = -scores[np.arange(ROWS), labels].mean()
        weights -= RATE * features.T @ (np.exp(scores) - np.eye(CLASSES)[labels]) / ROWS
    return weights, curve


def check() -> None:
    features = np.load(HERE / "features.npy").astype(np.float64)
    weights, curve = train(features, np.load(HERE / "labels.npy"))
    found = np.load(HERE / "curve.npy")
    np.testing.assert_allclose(found, curve, rtol=1e-4)
    np.testing.assert_allclose(np.load(HERE / "weights.npy"), weights, atol=1e-5)
    worst = np.abs(found / curve - 1).max()
    print(f"loss {found[0]:.4f} to {found[-1]:.4f}, within {worst:.1e} of NumPy's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["data", "check"])
    if parser.parse_args().action == "data":
        write_data()
    else:
        check()


if __name__ == "__main__":
    main()

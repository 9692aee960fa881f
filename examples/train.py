"""Fits a line by gradient descent, with no framework, and marks its steps and phases for trainwarden.

    trainwarden run --out traces -- python examples/train.py --steps 200
    trainwarden analyze traces

The marks do nothing when no collector runs. A PyTorch or Keras script needs none of them.
"""

import argparse
import random
import time

import trainwarden


def load_batch(size: int = 32) -> list[tuple[float, float]]:
    time.sleep(0.02)  # slow storage
    inputs = [random.uniform(-1, 1) for _ in range(size)]
    return [(x, 3 * x + random.gauss(0, 0.1)) for x in inputs]


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits a line, slowly.")
    parser.add_argument("--steps", type=int, default=30_000)
    slope = 0.0
    for step in range(parser.parse_args().steps):
        with trainwarden.step():
            with trainwarden.phase("data"):
                batch = load_batch()
            with trainwarden.phase("update"):
                loss = sum((slope * x - y) ** 2 for x, y in batch) / len(batch)
                slope -= 0.1 * sum(2 * (slope * x - y) * x for x, y in batch) / len(batch)
        trainwarden.log(loss=loss)
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.4f}")


if __name__ == "__main__":
    main()

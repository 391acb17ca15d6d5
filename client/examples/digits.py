#!/usr/bin/env python3
"""Trains a softmax classifier on scikit-learn's digits. The server gives the loss and gradients.

pip install ./client/python scikit-learn
TDREDUCE_SERVER=127.0.0.1:50051 client/examples/digits.py
"""

import numpy as np
from sklearn.datasets import load_digits

import tdreduce

EPOCHS = 10
BATCH = 100
RATE = 1.0


def logits(params, images):
    return images @ params["weight"] + params["bias"]


def loss(params, images, labels):
    return -logits(params, images).log_softmax(dim=1).gather(1, labels[:, None]).mean()


def accuracy(params, images, labels):
    return (logits(params, images).argmax(dim=1) == labels).mean()


def main():
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    rng = np.random.default_rng(0)
    held_out, training = np.split(rng.permutation(len(labels)), [397])
    params = {"weight": np.zeros((64, 10), np.float32), "bias": np.zeros(10, np.float32)}

    with tdreduce.Client() as client:
        for epoch in range(1, EPOCHS + 1):
            losses = []
            for rows in rng.permutation(training).reshape(-1, BATCH):
                value, grads = client.value_and_grad(
                    loss, params, images[rows], labels[rows], argnums=0
                )
                params = {key: params[key] - RATE * grads[key] for key in params}
                losses.append(value)
            print(f"epoch {epoch}: loss {np.mean(losses):.3f}")
        score = client.evaluate(accuracy, params, images[held_out], labels[held_out])
    print(f"held-out accuracy: {score:.1%}")


if __name__ == "__main__":
    main()

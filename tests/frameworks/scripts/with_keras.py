import sys
import time

import keras
import numpy as np
import tensorflow as tf


class SlowLogger(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        time.sleep(0.2)

    def on_epoch_end(self, epoch, logs=None):
        print("loss", float(logs["loss"]).hex(), float(logs["val_loss"]).hex())


class SlowStarter(keras.callbacks.Callback):
    def on_batch_begin(self, batch, logs=None):
        time.sleep(0.1)


keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
model.compile("adam", "mse")
x, y = np.random.default_rng(0).normal(size=(2, 20, 8))
callbacks = [SlowLogger(), SlowStarter()]
if "own-profiler" in sys.argv:
    callbacks.append(
        keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, _: epoch and tf.profiler.experimental.start("theirs"),
            on_train_end=lambda _: tf.profiler.experimental.stop(),
        )
    )
model.fit(x, y[:, :1], batch_size=4, epochs=2, validation_data=(x[:12], y[:12, :1]), callbacks=callbacks, verbose=0)

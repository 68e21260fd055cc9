"""Keras, with TensorBoard, a CSV log, checkpoints and an export."""

import datetime

import keras
import numpy as np

x = np.random.rand(256, 4).astype("float32")
model = keras.Sequential(
    [
        keras.Input((4,)),
        keras.layers.Dense(8),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(1),
    ]
)
model.compile("adam", "mse", metrics=["mae"])
model.summary()
folder = "logs/" + datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
callbacks = [
    keras.callbacks.TensorBoard(folder, histogram_freq=1),
    keras.callbacks.CSVLogger("log.csv"),
    keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True),
    keras.callbacks.ModelCheckpoint("w-{epoch}.weights.h5", save_weights_only=True),
]
history = model.fit(x, x.sum(1), epochs=3, batch_size=8, validation_split=0.2, callbacks=callbacks)
print(model.evaluate(x, x.sum(1)))
predicted = model.predict(x)
model.save("model.h5")
model.export("exported")

"""Add your own pyRiemann pipeline to the ensemble, and serve it live until Ctrl-C.

python own_expert.py TRAINING_RECORDING EEG_STREAM [ENDPOINT]
"""

import sys

from pyriemann.estimation import XdawnCovariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from cogstream.tools import serve
from cogstream.train import fit


def show(message):
    if message.topic == "concepts" and message.final:
        print(f"saw {message.marker}: decoded {message.top[0].id}, p = {message.top[0].p:.2f}", flush=True)


recording, stream, *endpoint = sys.argv[1:]
xdawn = make_pipeline(XdawnCovariances(2, estimator="oas"), TangentSpace(), LogisticRegression())
model = fit(recording, experts=[xdawn])
print("Shares in the ensemble:", model.training["blend"][-1], flush=True)
serve(model, eeg=stream, bind=endpoint[0] if endpoint else "tcp://127.0.0.1:5555", on_message=show)

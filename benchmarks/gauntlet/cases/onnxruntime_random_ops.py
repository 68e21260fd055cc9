"""Serves an ONNX graph with two RandomNormalLike nodes that have no seed attribute.

needs: onnxruntime, onnx, numpy
kind: fixable
seeded: yes
source: https://github.com/microsoft/onnxruntime/issues/6877
"""

import hashlib
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

onnxruntime.disable_telemetry_events()


def tensor(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 8])


nodes = [
    helper.make_node("RandomNormalLike", ["mean"], ["latent_noise"]),
    helper.make_node("Add", ["mean", "latent_noise"], ["latent"]),
    helper.make_node("Tanh", ["latent"], ["decoded"]),
    helper.make_node("RandomNormalLike", ["decoded"], ["output_noise"]),
    helper.make_node("Add", ["decoded", "output_noise"], ["sample"]),
]
graph = helper.make_graph(
    nodes,
    "sampler",
    [tensor("mean")],
    [tensor("sample"), tensor("latent_noise"), tensor("output_noise")],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
session = onnxruntime.InferenceSession(
    model.SerializeToString(), providers=["CPUExecutionProvider"]
)
mean = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)
requests = [session.run(None, {"mean": mean}) for _ in range(3)]
assert len({noise.tobytes() for r in requests for noise in r[1:]}) == 6, (
    "nodes or requests share their noise"
)
print(hashlib.sha256(b"".join(r[0].tobytes() for r in requests)).hexdigest())

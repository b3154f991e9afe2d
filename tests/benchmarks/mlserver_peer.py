"""MLServer runtimes for an ONNX network. They run in the peer's own virtual environment."""

import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse, ResponseOutput


class Tensor(MLModel):
    """The least that a server can do: one tensor of numbers in, and class numbers out."""

    async def load(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        return True

    async def predict(self, payload):
        best, confidence = self._run(NumpyCodec.decode_input(payload.inputs[0]))
        return self._reply(best=("INT64", best), confidence=("FP32", confidence))

    def _run(self, rows):
        return self._session.run(None, {"rows": rows})

    def _reply(self, **columns):
        outputs = [
            ResponseOutput(
                name=name, datatype=kind, shape=values.shape, data=values.ravel().tolist()
            )
            for name, (kind, values) in columns.items()
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)


class Columns(Tensor):
    """The job of /v1/features: named columns in, and `label`, `best_match` and `confidence` out."""

    async def load(self):
        extra = self.settings.parameters.extra
        self._numbers, self._names = extra["numbers"], np.array(extra["names"], object)
        self._codes = {
            name: {level: code for code, level in enumerate(levels)}
            for name, levels in extra["categories"].items()
        }
        return await super().load()

    async def predict(self, payload):
        given = {column.name: column.data.root for column in payload.inputs}
        columns = [given[name] for name in self._numbers]
        columns += [list(map(codes.get, given[name])) for name, codes in self._codes.items()]
        best, confidence = self._run(np.array(columns, np.float32).T)
        names = self._names[best]
        return self._reply(
            label=("BYTES", np.where(confidence > 0.5, names, "unknown")),
            best_match=("BYTES", names),
            confidence=("FP32", confidence),
        )

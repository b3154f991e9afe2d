"""MLServer's runtime for an ONNX network. It runs in the peer's own virtual environment."""

import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Network(MLModel):
    async def load(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        return True

    async def predict(self, payload):
        best, confidence = self._session.run(
            None, {"rows": NumpyCodec.decode_input(payload.inputs[0])}
        )
        outputs = {"best": best, "confidence": confidence}
        return InferenceResponse(
            model_name=self.name,
            outputs=[NumpyCodec.encode_output(name, values) for name, values in outputs.items()],
        )

"""An ONNX file as a runtime of MLServer. It runs in the peers' environment."""

from mlserver import MLModel  # type: ignore[import-not-found]
from mlserver.codecs import NumpyCodec  # type: ignore[import-not-found]
from mlserver.types import InferenceRequest, InferenceResponse  # type: ignore[import-not-found]
from ort_session import open_session  # type: ignore[import-not-found]


class OnnxModel(MLModel):
    async def load(self) -> bool:
        self.session = open_session(**self.settings.parameters.extra)
        self.output = self.session.get_outputs()[0].name
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        inputs = {tensor.name: NumpyCodec.decode_input(tensor) for tensor in payload.inputs}
        (output,) = self.session.run([self.output], inputs)
        encoded = NumpyCodec.encode_output(self.output, output)
        return InferenceResponse(model_name=self.name, outputs=[encoded])

import io
import json

import numpy as np
from PIL import Image

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        output = pb_utils.get_output_config_by_name(json.loads(args["model_config"]), "PIXELS")
        self.dtype = pb_utils.triton_string_to_numpy(output["data_type"])
        self.size = output["dims"][1:]

    def execute(self, requests):
        responses = []
        for request in requests:
            files = pb_utils.get_input_tensor_by_name(request, "IMAGE").as_numpy()
            try:
                images = [Image.open(io.BytesIO(row[0])).convert("RGB") for row in files]
            except OSError:
                error = pb_utils.TritonError("that is no image", pb_utils.TritonError.INVALID_ARG)
                responses.append(pb_utils.InferenceResponse(output_tensors=[], error=error))
                continue
            pixels = np.stack([np.asarray(image.resize(self.size)) / 255 for image in images])
            tensor = pb_utils.Tensor("PIXELS", pixels.astype(self.dtype).transpose(0, 3, 1, 2))
            responses.append(pb_utils.InferenceResponse(output_tensors=[tensor]))
        return responses

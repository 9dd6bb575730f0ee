"""Calls the model that it is told to, twice in a row."""

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        name = pb_utils.get_input_tensor_by_name(request, "MODEL").as_numpy()[0].decode()
        if not pb_utils.is_model_ready(name):
            error = pb_utils.TritonError(f"{name} is not ready", pb_utils.TritonError.UNAVAILABLE)
            return pb_utils.InferenceResponse(error=error)
        x = pb_utils.get_input_tensor_by_name(request, "X")
        for _ in range(2):
            response = pb_utils.InferenceRequest(
                model_name=name,
                requested_output_names=["Y"],
                inputs=[x],
                request_id=request.request_id(),
                preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0),
                trace=request.trace(),
            ).exec()
            if response.has_error():
                return pb_utils.InferenceResponse(error=response.error())
            y = pb_utils.get_output_tensor_by_name(response, "Y")
            x = pb_utils.Tensor.from_dlpack("X", y.to_dlpack())
        return response

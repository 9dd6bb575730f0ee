"""Calls the model that it is told to, with all the rows at once."""

import asyncio

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    async def execute(self, requests):
        return [await self.answer(request) for request in requests]

    async def answer(self, request):
        name = pb_utils.get_input_tensor_by_name(request, "MODEL").as_numpy()[0]
        calls = [
            pb_utils.InferenceRequest(
                model_name=name,
                requested_output_names=["Y"],
                inputs=[pb_utils.Tensor("X", row[None])],
            ).async_exec()
            for row in pb_utils.get_input_tensor_by_name(request, "X").as_numpy()
        ]
        rows = []
        for response in await asyncio.gather(*calls):
            if response.has_error():
                raise pb_utils.TritonModelException(response.error().message())
            rows.append(response.output_tensors()[0].as_numpy())
        return pb_utils.InferenceResponse([pb_utils.Tensor("Y", np.concatenate(rows))])

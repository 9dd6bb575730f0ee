import os

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        with open(os.path.join(args["model_repository"], "labels.txt"), encoding="utf-8") as file:
            self.labels = file.read().split()

    def execute(self, requests):
        return [self.answer(request.inputs()[0].as_numpy()) for request in requests]

    def answer(self, means):
        means /= means.sum(axis=1, keepdims=True)
        # As in many public models, the label lacks its last axis, and the score is FP64.
        labels = np.array([self.labels[index] for index in means.argmax(axis=1)], dtype=object)
        scores = np.array([[float(row.max())] for row in means])
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor("LABEL", labels), pb_utils.Tensor("SCORE", scores)]
        )

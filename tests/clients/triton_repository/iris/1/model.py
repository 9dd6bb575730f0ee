"""It has no config.pbtxt."""

import numpy as np
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "features", "data_type": "TYPE_FP32", "dims": [4]})
        config.add_output({"name": "species", "data_type": "TYPE_STRING", "dims": [1]})
        config.add_output({"name": "chances", "data_type": "TYPE_FP64", "dims": [3]})
        config.set_max_batch_size(16)
        config.set_dynamic_batching()
        return config

    def initialize(self, args):
        iris = load_iris()
        self.names = iris.target_names.astype(np.bytes_)
        self.classifier = GaussianNB().fit(iris.data, iris.target)

    def execute(self, requests):
        parts = [request.inputs()[0].as_numpy() for request in requests]
        chances = self.classifier.predict_proba(np.concatenate(parts))
        return [
            pb_utils.InferenceResponse(
                [
                    pb_utils.Tensor("species", self.names[own.argmax(axis=1), None]),
                    pb_utils.Tensor("chances", own),
                ]
            )
            for own in np.split(chances, np.cumsum([len(part) for part in parts])[:-1])
        ]

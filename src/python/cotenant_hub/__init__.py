"""Turns a model in the layout of the Hugging Face hub into one ONNX graph, and prepares its inputs.

`python -m cotenant_hub` converts, once. `prepare`, with `texts` and `images`, runs for every batch.
"""

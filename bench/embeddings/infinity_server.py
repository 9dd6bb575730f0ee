"""Infinity, as its own command starts it, but with a choice of threads and no access log.

It runs in the infinity environment: infinity_server.py FOLDER PORT SETTINGS_AS_JSON
"""

import functools
import gc
import json
import sys

import onnxruntime
import torch
import uvicorn
from infinity_emb import EngineArgs, create_server  # type: ignore[import-not-found]
from optimum.onnxruntime import ORTModelForFeatureExtraction  # type: ignore[import-not-found]


def main() -> None:
    folder, port, settings = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
    torch.set_num_threads(settings["threads"])
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings["threads"]
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(settings["spin"])))
    ORTModelForFeatureExtraction.from_pretrained = functools.partial(
        ORTModelForFeatureExtraction.from_pretrained, session_options=options
    )
    engine = EngineArgs(
        model_name_or_path=folder,
        served_model_name="minilm",
        engine=settings["engine"],
        batch_size=settings["batch"],
        device="cpu",
        dtype="float32",
        pooling_method="mean",
        onnx_do_not_prefer_quantized=True,
        trust_remote_code=False,
        model_warmup=False,  # The benchmark warms it with its own requests.
    )
    app = create_server(engine_args_list=[engine], url_prefix="/v1")
    gc.freeze()  # A full collection of all that it imports would make requests late.
    uvicorn.run(
        app,
        host="127.0.0.1",
        port=port,
        log_level="warning",
        http="httptools",
        loop="uvloop",
        timeout_keep_alive=600,  # The generator does not open a connection again.
    )


main()

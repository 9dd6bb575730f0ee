"""One TritonPythonModel, from its import to its `finalize`."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import triton_python_backend_utils
from cotenant_model import configuration, loading
from cotenant_model.messages import Opening, Refusal, Request, Response, Server
from cotenant_model.muting import MutableServer
from cotenant_model.replies import BadReturn, failure, replies, sent_reply
from triton_python_backend_utils import ModelConfig, _host
from triton_python_backend_utils._errors import text_of
from triton_python_backend_utils._request import from_client

_OWN_FOLDER = os.path.dirname(__file__)


def _summary(error: BaseException) -> str:
    name = type(error).__name__
    try:
        text = text_of(error.msg if isinstance(error, SyntaxError) else error)
    except Exception:  # The model's own `__str__` may fail.
        return name
    return f"{name}: {text}" if text else name


class Instance:
    def __init__(self, opening: Opening, server: Server) -> None:
        """Raises Refusal."""
        self._trial = MutableServer(server) if "made_up_inputs" in opening.context else None
        self._server = server = self._trial or server
        self._source = Path(opening.source).absolute()
        self._loop: Any = None
        triton_folder = loading.triton_folder_of(opening)
        _host.server = server
        _host.model_dir = str(self._source.parent)
        _host.repository = triton_folder.parent if triton_folder else None
        # Triton's compiled half, which some models import for their annotations.
        sys.modules["c_python_backend_utils"] = triton_python_backend_utils

        given = opening.context.get("model_config") or "{}"
        configuration.refuse_unsupported(ModelConfig(given).as_dict())
        step = "its import"
        try:
            model_class = self._class_in(loading.import_model(opening))
            step = "auto_complete_config"
            self.config = configuration.complete(model_class, given)
            configuration.refuse_unsupported(self.config)
            self._outputs = [output["name"] for output in self.config["output"]]
            if inspect.iscoroutinefunction(model_class.execute):
                self._event_loop()  # What `initialize` makes may belong to the current loop.
            step = "TritonPythonModel()"
            self._model = model_class()
            step = "initialize"
            self._call_if_present(step, configuration.initialize_arguments(opening, self.config))
        except Refusal:
            raise
        except BaseException as error:
            self._log_traceback(step, error)
            raise Refusal(self._reason(step, error)) from None

    def execute(self, requests: list[Request]) -> list[Response]:
        if self._trial is None:
            return self._execute(requests)
        with self._trial.muted():
            return self._execute(requests)

    def _execute(self, requests: list[Request]) -> list[Response]:
        given = [from_client(request, self._outputs) for request in requests]
        _host.executing = True
        try:
            returned = self._model.execute(given.copy())
            if type(returned) is not list:
                returned = self._awaited(returned)
            return replies(given, returned)
        except BadReturn as error:
            message = str(error)
            self._server.log("error", message)
        except BaseException as error:  # Even SystemExit fails only the batch.
            self._log_traceback("execute", error)
            message = self._without_folders(_summary(error))
        finally:
            _host.executing = False
        try:
            return [sent_reply(request) or failure(message) for request in given]
        except Exception:  # It was a sent response that could not be encoded.
            return [failure(message) for _ in given]

    def finalize(self) -> None:
        try:
            self._call_if_present("finalize")
        except BaseException as error:
            self._log_traceback("finalize", error)

    def _class_in(self, module: object) -> Any:
        model_class = getattr(module, "TritonPythonModel", None)
        if model_class is None:
            raise Refusal(f"{self._source.name} has no class TritonPythonModel")
        if not hasattr(model_class, "execute"):
            raise Refusal(f"the TritonPythonModel of {self._source.name} has no method execute")
        return model_class

    def _call_if_present(self, method: str, *arguments: object) -> None:
        if hasattr(self._model, method):
            self._awaited(getattr(self._model, method)(*arguments))

    def _event_loop(self) -> Any:
        if self._loop is None:
            import asyncio  # Slow to import, and few models need it.

            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        return self._loop

    def _awaited(self, result: object) -> object:
        if not inspect.isawaitable(result):
            return result
        import asyncio

        from triton_python_backend_utils._async_calls import finish_calls

        task = asyncio.ensure_future(result, loop=self._event_loop())
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()  # If the run was stopped, it must not go on during the next batch.
            finish_calls(self._loop)

    def _log_traceback(self, step: str, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and os.path.dirname(frames.tb_frame.f_code.co_filename) == _OWN_FOLDER:
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        ending = "was stopped here" if isinstance(error, KeyboardInterrupt) else "failed"
        self._server.log("error", text_of(f"{step} {ending}:\n{text}"))

    def _reason(self, step: str, error: BaseException) -> str:
        places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
        own = [(Path(file).name, line) for file, line in places if self._is_models_own(Path(file))]
        where = " at {}:{}".format(*own[-1]) if own else ""
        reason = f"{step} failed{where}: {_summary(error)}"
        if isinstance(error, ModuleNotFoundError):
            reason += f" (the interpreter is {sys.executable}; COTENANT_PYTHON chooses another)"
        return reason

    def _is_models_own(self, file: Path) -> bool:
        folder = _host.repository or self._source.parent
        is_installed = "site-packages" in file.parts or file.is_relative_to(
            Path(_OWN_FOLDER).parent
        )
        return file == self._source or (file.is_relative_to(folder) and not is_installed)

    def _without_folders(self, message: str) -> str:
        """A client is not told where the server keeps its models."""
        folder = _host.repository or self._source.parent
        for known in (folder, folder.resolve()):
            if known != known.parent:
                message = message.replace(f"{known}/", "")
        return message

"""`InferenceSession`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray

from opweave.compat.errors import InputRuntimeError, InputTypeError, InputValueError
from opweave.compat.onnxruntime.binding import IOBinding
from opweave.compat.onnxruntime.descriptions import ModelMetadata, NodeArg, metadata_of, node_arg, output_arg
from opweave.compat.onnxruntime.errors import Fail, InvalidArgument, translated
from opweave.compat.onnxruntime.loading import load_onnx
from opweave.compat.onnxruntime.options import RunOptions, SessionOptions
from opweave.compat.onnxruntime.providers import ProviderOptions, Providers, choose
from opweave.compat.onnxruntime.values import OrtValue
from opweave.errors import InvalidInputError, OpweaveError, listed, unknown_name
from opweave.feeds import as_container
from opweave.ir.dtypes import STRING
from opweave.model_access import entries_of, file_of, gpu_of


def _as_list(names: Any) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputTypeError(f"output_names is {names!r:.80}, but it must be None or a list of names.")
    return list(names)


class InferenceSession:
    """Its private attributes have ONNX Runtime's names, because libraries read them and subclasses avoid them."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise InputTypeError(f"the model is a {type(path_or_bytes).__name__}, but it must be a path or bytes.")
        if not isinstance(sess_options, SessionOptions | None):
            raise InputTypeError(f"sess_options is {sess_options!r:.80}, but it must be this module's SessionOptions.")
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self.__load(providers, provider_options)

    def __load(self, providers: Providers | None, provider_options: ProviderOptions | None) -> None:
        chosen = choose(providers, provider_options) if providers else choose(self._sess_options._providers, None)
        content = self._model_path if self._model_path is not None else self._model_bytes or b""
        model, outline = load_onnx(content, self._sess_options, [each.own_name for each in chosen.values()])
        source = entries_of(model).source
        input_dims = {size for spec in model.inputs for size in spec.shape or ()}
        self._sess = model
        self._inputs_meta = list(map(node_arg, model.inputs))
        self._outputs_meta = [output_arg(*pair, input_dims) for pair in zip(model.outputs, source.outputs)]
        # Before IR version 4, every initialiser had to be listed as an input.
        self._overridable_initializers = list(map(node_arg, source.defaulted)) if outline.ir_version >= 4 else []
        self._model_meta = metadata_of(outline)
        self._providers = list(chosen)
        self._provider_options = {name: each.options for name, each in chosen.items()}
        self.__specs = {spec.name: spec for spec in (*model.inputs, *source.defaulted)}
        self.__required = [spec.name for spec in model.inputs if spec.containers[:1] != ("optional",)]
        self.__output_names = [spec.name for spec in model.outputs]

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        self.__load(providers, provider_options)

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    def enable_fallback(self) -> None:
        """See `disable_fallback`."""

    def end_profiling(self) -> str:
        """The path of the trace, and so empty."""
        return ""

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if output_names is not None and type(output_names) is not list:
            output_names = _as_list(output_names)
        results = self.__run(output_names, input_feed, run_options, False)
        if len(results) == len(names := output_names or self.__output_names):
            return [*results.values()]
        return [results[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback` with the results, `user_data` and the error's message, if there is one."""
        self.__check_all_fed(feed := dict(input_feed))

        def work() -> None:
            try:
                results, message = InferenceSession.run(self, output_names, feed, run_options), ""
            except OpweaveError as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work, name="opweave run_async").start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, InferenceSession.run(self, output_names, input_dict_ort_values, run_options)))

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise InputValueError("an IOBinding can only be used with the session that made it.")
        if not iobinding._outputs:
            raise InputRuntimeError("no output is bound. Call bind_output first.")
        device = gpu_of(self._sess)
        on_device = device is not None and device in iobinding._devices()
        try:
            results = self.__run(list(iobinding._outputs), iobinding._inputs, run_options, on_device)
        except (InvalidInputError, Fail) as error:
            raise InputRuntimeError(str(error)) from None
        iobinding._deliver(results, device)

    def __run(
        self, names: list[str] | None, feed: Mapping[str, Any], options: RunOptions | None, on_device: bool
    ) -> dict[str, Any]:
        if options is not None and options.terminate:
            raise Fail("the run was not started, because the terminate flag of its RunOptions is set.")
        if type(feed) is not dict and not isinstance(feed, Mapping):
            raise InputTypeError(f"input_feed is a {type(feed).__name__}, but it must be a dict by input name.")
        for fed in feed.values():
            if type(fed) is not ndarray:
                # ONNX Runtime skips a None, even under a name that the model lacks.
                feed = {name: self.__plain(name, each) for name, each in feed.items() if each is not None}
                break
        if len(feed) < len(self.__required):
            self.__check_all_fed(feed)
        try:
            return self._sess.run(feed, names or None, on_device=on_device)
        except OpweaveError as error:
            failure = error
        self.__check_feed(feed)
        raise translated(failure)

    def __plain(self, name: str, fed: Any) -> Any:
        if isinstance(fed, OrtValue):
            return fed._value if fed._device is gpu_of(self._sess) or not fed.is_tensor() else fed.numpy()
        if type(fed) is list and (spec := self.__specs.get(name)) and not spec.containers and spec.dtype != STRING:
            # ONNX Runtime casts a list to the input's type, whatever that loses. `Model.run` explains a malformed one.
            with suppress(ValueError, TypeError, OverflowError):
                return np.array(fed, spec.dtype)
        return fed

    def __check_all_fed(self, feed: Mapping[str, Any]) -> None:
        if missing := [name for name in self.__required if name not in feed]:
            fed = listed(list(map(str, feed)))
            raise InputValueError(f"{file_of(self._sess)}: required inputs {listed(missing)} are missing. Fed: {fed}.")

    def __check_feed(self, feed: Mapping[str, Any]) -> None:
        """After a failure, tells the caller's mistakes from the model's, since their exceptions differ."""
        self.__check_all_fed(feed)
        file = file_of(self._sess)
        try:
            for name, fed in feed.items():
                if name not in self.__specs:
                    raise unknown_name(file, "input", name, self.__specs)
                as_container(file, self.__specs[name], fed, may_vary=self.__specs[name].shape == ())
        except InvalidInputError as error:
            raise InvalidArgument(str(error)) from None

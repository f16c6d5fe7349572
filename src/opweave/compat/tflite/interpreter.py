"""`Interpreter` and its signature runners."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from opweave.compat.errors import InputValueError, ModelValueError
from opweave.compat.tflite.compiling import Setting
from opweave.compat.tflite.subgraph import Subgraph
from opweave.errors import InvalidInputError, OpweaveError, UnsupportedError, listed
from opweave.frontends.files import Files
from opweave.frontends.source import check_signature
from opweave.frontends.tflite.file import FORMATS, ModelFile, parse_file
from opweave.ir.dtypes import Array
from opweave.limits import DEFAULT_LIMITS, enforcing
from opweave.model_state import ModelState
from opweave.providers.registry import MAX_THREADS
from opweave.runtime.placement import Placement

_FOR_A_GPU = 'For a GPU, give the Interpreter providers=["cuda"] or ["webgpu"].'


class _NoPlugins(UnsupportedError, ValueError, OSError):
    """LiteRT raises either of these when a delegate does not load."""


class OpResolverType(Enum):
    """With each of them, the results are those of LiteRT's reference kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Delegate:
    def __init__(self, library: str, options: Mapping[str, Any] | None = None) -> None:
        raise _NoPlugins(f"Failed to load delegate from {library}: opweave takes no delegates. {_FOR_A_GPU}")


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> Delegate:
    return Delegate(library, options)


def _read(source: str | os.PathLike[str] | bytes) -> tuple[Files, ModelFile]:
    try:
        files = Files(source)
    except OpweaveError as error:
        raise ModelValueError(str(error)) from None
    if bytes(files.content[4:8]) not in FORMATS:
        raise ModelValueError(f"{files.name} is not a TFLite or Circle file. opweave.load reads the other formats.")
    try:
        with enforcing(files.name, DEFAULT_LIMITS, is_load=True):
            return files, parse_file(files.content)
    except OpweaveError as error:
        raise ModelValueError(str(files.named_in(error))) from None


class Interpreter:
    """`providers` is opweave's own. The experimental options that only tune LiteRT's delegates have no effect."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        providers: Sequence[str] = ("cpu",),
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise InputValueError("give either model_path or model_content, and not both.")
        if experimental_delegates:
            raise _NoPlugins(f"opweave takes no delegates. {_FOR_A_GPU}")
        if num_threads is not None and not (isinstance(num_threads, int | np.integer) and num_threads >= 1):
            raise InputValueError(f"num_threads is {num_threads!r}, but it must be None or a number from 1 up.")
        if getattr(experimental_op_resolver_type, "name", None) not in OpResolverType.__members__:
            raise InputValueError(f"the op resolver is {experimental_op_resolver_type!r}, which is no OpResolverType.")
        if isinstance(providers, str) or not providers:
            raise InputValueError(f'providers is {providers!r}, but it must be a list of names, such as ["cpu"].')
        files, file = _read(model_path or model_content or b"")
        threads = min(int(num_threads or 1), MAX_THREADS)
        self.__setting = Setting(files, file, Placement(providers, strict=False), threads, ModelState({}))
        self.__keeps_all = experimental_preserve_all_tensors
        self.__subgraphs: dict[int, Subgraph] = {}
        self.__main = self._subgraph(0)

    def _subgraph(self, index: int) -> Subgraph:
        if index not in self.__subgraphs:
            if not 0 <= index < (count := self.num_subgraphs()):
                raise InputValueError(f"subgraph_index is {index}, but it must be from 0 to {count - 1}.")
            self.__subgraphs[index] = Subgraph(self.__setting, index, keeps_all=self.__keeps_all)
        return self.__subgraphs[index]

    def _signature_subgraph(self, key: str) -> Subgraph:
        try:
            check_signature(self.__setting.files, key, signatures := self.__setting.file.signatures)
        except InvalidInputError as error:
            raise InputValueError(str(error)) from None
        return self._subgraph(signatures[key].subgraph)

    def num_subgraphs(self) -> int:
        return len(self.__setting.file.subgraphs)

    def allocate_tensors(self) -> None:
        """This is when the model is compiled."""
        self.__main.allocate()

    def get_input_details(self) -> list[dict[str, Any]]:
        return list(map(self.__main.details, self.__main.graph.inputs))

    def get_output_details(self) -> list[dict[str, Any]]:
        return list(map(self.__main.details, self.__main.graph.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(at) for at, tensor in enumerate(subgraph.graph.tensors) if not tensor.refusal]

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        return self._subgraph(subgraph_index).details(tensor_index)

    def _get_ops_details(self) -> list[dict[str, Any]]:
        """These two are private in LiteRT too, but they are how programs walk a model's operators."""
        details = []
        for index, operator in enumerate(self.__main.graph.operators):
            each: dict[str, Any] = {"index": index, "op_name": operator.name}
            sides = [("inputs", "operand_types", operator.inputs), ("outputs", "result_types", operator.outputs)]
            for side, types, tensors in sides:
                each[side] = np.array([-1 if at is None else at for at in tensors], np.int32)
                each[types] = [self.__main.details(at)["dtype"] for at in tensors if at is not None]
            details.append(each)
        return details

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        try:
            shape = tuple(map(int, tensor_size))
        except (TypeError, ValueError):
            raise InputValueError(f"tensor_size is {tensor_size!r:.60}, but it must be a list of sizes.") from None
        self.__main.resize(input_index, shape, strict=strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self.__main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        return (self._subgraph(subgraph_index) if subgraph_index else self.__main).get(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """Keep the function, not its array: a run leaves each output in a new one."""
        return lambda: self.__main.memory(tensor_index).view()

    def invoke(self) -> None:
        self.__main.invoke()

    def reset_all_variables(self) -> None:
        self.__main.reset_variables()

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {"inputs": dict(sorted(each.inputs.items())), "outputs": dict(sorted(each.outputs.items()))}
            for key, each in sorted(self.__setting.file.signatures.items())
        }

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        full = self._get_full_signature_list()
        return {key: {side: list(names) for side, names in sides.items()} for key, sides in full.items()}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        if signature_key is None:
            if len(keys := self.__setting.file.signatures) != 1:
                found = f"{self.__setting.files.name} has {len(keys)} signatures ({listed(keys)})"
                raise InputValueError(f"{found}, but signature_key may be left out only if there is one.")
            [signature_key] = keys
        return SignatureRunner(self, signature_key)


class InterpreterWithCustomOps(Interpreter):
    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **kwargs: Any) -> None:
        if custom_op_registerers:
            raise _NoPlugins("custom_op_registerers are for LiteRT. Register the operators with opweave.extend.")
        super().__init__(**kwargs)


class SignatureRunner:
    """It shares its tensors and variables with the interpreter."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        self._subgraph, self._key = interpreter._signature_subgraph(signature_key), signature_key
        sides = interpreter._get_full_signature_list()[signature_key]
        self._inputs, self._outputs = sides["inputs"], sides["outputs"]

    def __call__(self, /, **kwargs: Any) -> dict[str, Array]:
        if kwargs.keys() != self._inputs.keys():
            raise InputValueError(f"signature {self._key!r} takes {listed(self._inputs)}, but got {listed(kwargs)}.")
        subgraph = self._subgraph
        for name, at in self._inputs.items():
            subgraph.resize(at, tuple(np.shape(kwargs[name])), strict=False)
        subgraph.allocate()
        for name, at in self._inputs.items():
            subgraph.set(at, kwargs[name])
        subgraph.invoke()
        return {name: subgraph.get(at) for name, at in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(at) for name, at in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(at) for name, at in self._outputs.items()}

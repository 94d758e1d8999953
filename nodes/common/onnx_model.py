"""Runs a small ONNX network on the calling thread."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamer.core.arrays import Floats, Image
from streamer.core.errors import StreamerError

Shape = tuple[int, ...]


class OnnxModel:
    """A thread-safe network from a batch of uint8 crops to float32 arrays. Shapes omit the batch dimension.

    `model_name` is the `streamer train` command that writes `weights`. Outputs of `optional_shapes` may follow.
    A negative size in `input_shape` accepts the network's own.
    """

    def __init__(
        self,
        weights: Path | str,
        model_name: str,
        input_shape: Shape,
        output_shapes: Sequence[Shape],
        optional_shapes: Sequence[Shape] = (),
    ) -> None:
        import onnxruntime  # Lazy, because most of a run's processes need only the nodes' settings.

        options = onnxruntime.SessionOptions()
        # These networks take less time than waking a thread does, and spinning threads starve other nodes.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        remedy = f"Use a file written by `streamer train {model_name}`."
        if not Path(weights).is_file():
            raise StreamerError(f"The weights file {weights} does not exist. {remedy}")
        try:
            self._session = onnxruntime.InferenceSession(
                weights, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
            declared = self._session.get_inputs()[0]
            self._input_name = declared.name
            self.input_shape: Shape = tuple(
                declared.shape[axis] if size < 0 else size for axis, size in enumerate(input_shape, 1)
            )
            outputs = self.run_inference([np.zeros(self.input_shape, np.uint8)] * 2)
            shapes, dtypes = [output.shape for output in outputs], {output.dtype.name for output in outputs}
        except Exception as error:  # onnxruntime's errors have no narrower base class.
            raise StreamerError(f"{weights} is not an ONNX network for uint8 {input_shape} crops. {remedy}") from error
        expected = [(2, *shape) for shape in (*output_shapes, *optional_shapes)]
        if shapes not in (expected, required := expected[: len(output_shapes)]):
            raise StreamerError(f"Invalid output shapes of {weights}: expected {required}, got {shapes}. {remedy}")
        if dtypes != {"float32"}:
            raise StreamerError(f"Invalid output types of {weights}: expected float32, got {sorted(dtypes)}. {remedy}")

    def run_inference(self, crops: Sequence[Image]) -> list[Floats]:
        outputs: list[Floats] = self._session.run(None, {self._input_name: np.array(crops)})
        return outputs

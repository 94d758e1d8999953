"""The bundled weights, and the base class of the settings that can replace them."""

from pathlib import Path

from streamer.core.node import Settings

_DIRECTORY = Path(__file__).with_name("weights")

EYE_BOXES = _DIRECTORY / "eye_boxes.json"
LOCATOR = _DIRECTORY / "locator.onnx"
LANDMARKS = _DIRECTORY / "landmarks.dat"
SEGMENTER = _DIRECTORY / "segmenter.onnx"
CLOSEUP = _DIRECTORY / "closeup.onnx"
CLOSEUP_SEARCH = _DIRECTORY / "closeup_search.onnx"
PUPIL = _DIRECTORY / "pupil.onnx"
UNET = _DIRECTORY / "unet.onnx"
AAM = _DIRECTORY / "aam.npz"
SDM = _DIRECTORY / "sdm.npz"
ATROUS = _DIRECTORY / "atrous.onnx"

_DEFAULTS = {"boxes": EYE_BOXES, "landmarks": LANDMARKS} | {
    path.stem: path for path in (LOCATOR, SEGMENTER, CLOSEUP, UNET, AAM, SDM, ATROUS)
}
_COMPANIONS = {"segmenter": (PUPIL,), "closeup": (CLOSEUP_SEARCH, PUPIL)}
"""The bundled models that run beside one that has a setting."""


class WeightsSettings(Settings):
    """Settings in which a field that is named after a model holds its weights, or None for the bundled ones."""

    def get_model_files(self) -> dict[str, Path]:
        paths = {name: getattr(self, name) or path for name, path in _DEFAULTS.items() if hasattr(self, name)}
        companions = {path.stem: path for name in paths for path in _COMPANIONS.get(name, ())}
        return super().get_model_files() | paths | companions

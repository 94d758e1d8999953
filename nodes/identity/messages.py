"""The recognition nodes' messages, and how they are drawn and exported."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

from streamer.core.arrays import Image
from streamer.core.messages import Message
from streamer.core.protocols import Canvas, Colour, FrameExport

from ..common.box import Box
from ..ear.messages import Ear
from ..eyes.results import MAX_FAR_EYE_YAW_DEGREES, Eye, FaceEyes, TrackedFace
from .ear_regions import ear_sample
from .eye_regions import extract_ocular_sample, eye_sample
from .gallery import UNKNOWN_NAME
from .interfaces import Sample
from .recogniser import MatchDecision
from .traits import Trait

_NAMED_COLOUR: Colour = (120, 255, 120)
_UNNAMED_COLOUR: Colour = (60, 190, 255)
_MIN_DOMINANT_HEIGHT_RATIO = 1.5


@dataclass(frozen=True)
class FaceDetection:
    face: TrackedFace
    eyes: FaceEyes

    @classmethod
    def from_faces(cls, faces: Iterable[TrackedFace], eyes: Iterable[FaceEyes]) -> tuple[FaceDetection, ...]:
        """Omit the profiles, whose far eye's region would show the background."""
        return tuple(
            cls(face, face_eyes)
            for face, face_eyes in zip(faces, eyes, strict=False)
            if face.pose is None or abs(face.pose.yaw) <= MAX_FAR_EYE_YAW_DEGREES
        )

    @property
    def id(self) -> int:
        return self.face.id

    @property
    def box(self) -> Box:
        return self.face.box

    def extract_sample(self, image: Image) -> Sample:
        return extract_ocular_sample(image, self.face.landmarks, self.eyes)


@dataclass(frozen=True)
class EyeDetection:
    id: int
    eye: Eye

    @property
    def box(self) -> Box:
        return self.eye.box

    def extract_sample(self, image: Image) -> Sample:
        return eye_sample(image, self.eye)


@dataclass(frozen=True)
class EarDetection:
    ear: Ear

    @property
    def id(self) -> int:
        return self.ear.id

    @property
    def box(self) -> Box:
        return self.ear.box

    def extract_sample(self, image: Image) -> Sample:
        return ear_sample(image, self.ear)


Detection = FaceDetection | EyeDetection | EarDetection


def select_dominant_detection(detections: Sequence[Detection]) -> Detection | None:
    """Return the only or clearly largest detection. Choosing among similar sizes could enrol a bystander."""
    ranked = sorted(detections, key=lambda detection: -detection.box.height)
    if not ranked or any(other.box.height * _MIN_DOMINANT_HEIGHT_RATIO > ranked[0].box.height for other in ranked[1:]):
        return None
    return ranked[0]


class Detections(Message):
    """The faces, eyes or ears in a frame. Their samples are extracted on demand."""

    type_name = "Sightings"
    trait: Trait
    image: Image
    subjects: tuple[Detection, ...]


@dataclass(frozen=True)
class Identity:
    face: int
    """The id of the face, eye or ear."""
    box: Box
    """Clipped to the frame's lower edge."""
    decision: MatchDecision


class Identities(Message):
    """A match decision for each face, eye or ear."""

    type_name = "Identities"
    faces: tuple[Identity, ...]

    identifies_people = True

    def draw(self, canvas: Canvas) -> None:
        if canvas.layer("names"):
            for identity in self.faces:
                name, score, box = identity.decision.name, identity.decision.score, identity.box
                text = (name or UNKNOWN_NAME) + ("" if score is None else f"  {score:.2f}")
                canvas.label(text, (box.x, box.y + box.height), _NAMED_COLOUR if name else _UNNAMED_COLOUR)

    def export(self, out: FrameExport) -> None:
        rows = ((identity.face, *astuple(identity.decision)) for identity in self.faces)
        out.table("identities", ("face", "name", "candidate", "score"), rows)


class Enrolment(Message):
    """The progress of an enrolment: `taken` of `wanted` samples are stored."""

    type_name = "Enrolment"
    name: str
    taken: int
    wanted: int
    advice: str

    identifies_people = True

    def draw(self, canvas: Canvas) -> None:
        canvas.label(f"{self.name}: {self.taken} of {self.wanted}. {self.advice}", colour=_NAMED_COLOUR)
        canvas.draw_progress(self.taken / self.wanted, _NAMED_COLOUR)

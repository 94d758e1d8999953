"""Files that version 1 of each format made. Every later release must open them whole: never regenerate them.

The face is scikit-image's astronaut (NASA, public domain), and the rig is rendered.
"""

import shutil
from pathlib import Path

import cv2
import pytest
import skimage.data

from streamer.nodes.calibration.formats.reading import read_calibration

from support import read_csv_rows, read_directory

FILES = Path(__file__).with_name("version1")


@pytest.mark.parametrize(("name", "extras"), [("identify", ()), ("stereo", ("--with", "depth"))])
def test_a_recording_exports_what_it_did(streamer, tmp_path, name, extras):
    assert not streamer("replay", FILES / f"{name}.mcap", "--export", "out", *extras).assert_success().err
    for expected in (FILES / name).rglob("*.*"):
        actual = tmp_path / "out" / expected.relative_to(FILES / name)
        if expected.suffix == ".png":
            assert cv2.norm(cv2.imread(str(actual), -1), cv2.imread(str(expected), -1), cv2.NORM_INF) <= (
                name == "stereo"
            )
        else:  # a later release may append columns
            assert all(
                list(old.items()) == list(new.items())[: len(old)]
                for old, new in zip(read_csv_rows(expected), read_csv_rows(actual), strict=True)
            )


def test_a_gallery_names_its_person(streamer, tmp_path):
    shutil.copy(FILES / "gallery.db", tmp_path)
    cv2.imwrite(str(tmp_path / "face.png"), skimage.data.astronaut()[..., ::-1])
    streamer("verify", "Eileen", "--gallery", "gallery.db", "--source", "face.png").assert_success()


def test_a_calibration_keeps_its_numbers():
    rig = read_calibration(FILES / "rig.yaml")
    assert (rig.size, rig.distortion_model, rig.swapped) == ((160, 120), "plumb_bob", False)
    assert rig.baseline == pytest.approx(0.06001, abs=1e-5)
    assert [(camera.matrix[0, 0], camera.focus) for camera in rig.cameras] == [
        (128, 35),
        (pytest.approx(129.6), 35),
    ]


def test_a_batch_resumes_from_its_journal(streamer, tmp_path):
    shutil.copytree(FILES / "batch", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "a.png", tmp_path / "b.png")
    run = streamer("batch", "superpixels", "a.png", "b.png", "--export", "out").assert_success()
    assert "2 done (1 earlier)" in run.out
    assert read_directory(tmp_path / "out/a") == read_directory(FILES / "batch/out/a")
    first_row, released_row = (
        read_csv_rows(tmp_path / "out/summary.csv")[0],
        read_csv_rows(FILES / "batch/out/summary.csv")[0],
    )
    assert released_row.items() <= first_row.items()

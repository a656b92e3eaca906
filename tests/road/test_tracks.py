"""GPS tracks as devices write them, and frames placed on them by time."""

from datetime import timedelta
from functools import reduce
from operator import xor

import av
import drives
import numpy as np
import pytest
from conftest import put
from drives import START
from PIL import ExifTags, Image
from roads import frames_of, plain, road, survey, true_length, write_frames

from blemish import BlemishError
from blemish.inference.video import Video
from blemish.road.clock import Clock
from blemish.road.drive import drive_on_track
from blemish.road.footage import open_footage
from blemish.road.gps import is_track, read_track
from blemish.road.settings import Settings

RATE = 10
POINT = '<trkpt lon="{}" lat="{}"><ele>9</ele><time>{}</time>{}</trkpt>'
FIRST, SECOND = POINT.format(-11.5, 48.25, "2025-05-01T23:59:59Z", ""), POINT.format(-11.5, 48.5, "{}", "{}")
MIDNIGHT = SECOND.format("2025-05-02T00:00:00Z", "")


def nmea(*bodies, form="{}\r\n"):
    return "".join(form.format(f"${body}*{reduce(xor, body.encode()):02X}") for body in bodies)


RMC = ("GPRMC,235959,A,4815.000,N,01130.000,W,9,0,010525,,", "GNRMC,000000.00,A,4830.000,N,01130.000,W,9,0,020525,,,A")
GGA = [f"GPGGA,{at},{lat},N,01130.0,W,1,08,0.9,5,M,4,M,," for at, lat in (("235959", "4815.0"), ("000000", "4830.0"))]
TRACKS = {
    "segments out of order": f"<gpx><trk><trkseg>{MIDNIGHT}</trkseg><trkseg>{FIRST}{FIRST}</trkseg></trk></gpx>",
    "a zone and a mark": (
        '\ufeff\n<?xml version="1.0" encoding="UTF-8"?><gpx xmlns="http://www.topografix.com/GPX/1/0">'
        f'<wpt lon="1" lat="1"><time>2020-01-01T00:00:00Z</time></wpt><trk><name>Straße</name><trkseg>{FIRST}'
        f"{SECOND.format('2025-05-02T02:00:00.000+02:00', '<extensions><hr>9</hr></extensions>')}</trkseg></trk></gpx>"
    ),
    "no fix yet": (
        f"<gpx><trk><trkseg>{POINT.format(0, 0, '2025-05-01T23:00:00', '')}{POINT.format(1, 1, '', '')}"
        f"{SECOND.format('2025-05-01T23:30:00Z', '<fix>none</fix>')}{FIRST}{MIDNIGHT}</trkseg></trk></gpx>"
    ),
    "lost power": f'<gpx><trk><trkseg>{FIRST}{MIDNIGHT}<trkpt lon="-11'.encode("utf-16"),
    "a logger": nmea("GPRMC,235958,V,,,,,,,060180,,,N", "GPGSV,1,1,00", GGA[0], *RMC, "GPGGA,000001,,,,,0,00,,,M,,M,,"),
    "a dashcam": nmea(*RMC, form="[1746143999000]{}\n\n") + "$GPRMC,000001,A,1.0,N,1.0,W,9,0,020525,,*00\n$GPRMC,00",
    "a phone": nmea("GPZDA,235958,01,05,2025,00,00", *GGA, form="NMEA,{},1746143999000\n"),
    "BeiDou": nmea(*(f"BD{body[2:]}" for body in RMC)),
}


@pytest.mark.parametrize("name", TRACKS)
def test_tracks_as_devices_write_them(name, tmp_path):
    times, places = read_track(put(tmp_path / "track", TRACKS[name]))
    assert (times - START.timestamp()).tolist() == [52_199, 52_200]
    assert places.tolist() == [[-11.5, 48.25], [-11.5, 48.5]]


def test_a_track_is_known_by_its_content(tmp_path):
    texts = (TRACKS["a dashcam"], TRACKS["lost power"], "frame,chainage\n1,2\n")
    assert [is_track(put(tmp_path / "p.txt", text)) for text in texts] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE gpx [<!ENTITY a "b">]><gpx>&a;</gpx>', "entities"),
        (f"<gpx><trk>{FIRST}</trkseg>{MIDNIGHT}</gpx>", "not valid XML"),
        ('<gpx><rte><rtept lon="1" lat="1"/><rtept lon="2" lat="1"/></rte></gpx>', "planned route"),
        ("", "fewer than two"),
    ],
)
def test_a_bad_track_is_refused(text, cause, tmp_path):
    with pytest.raises(BlemishError, match=cause):
        read_track(put(tmp_path / "t.gpx", text))


def placed(tmp_path, points, count, late=0, **settings):
    clock = Clock(None if late is None else START.timestamp() + late, np.arange(count) / RATE, "the clock", True)
    text = points if isinstance(points, str) else drives.gpx(points)
    return drive_on_track(put(tmp_path / "t.gpx", text), clock, Settings(**settings))


@pytest.mark.parametrize("error", [{}, {"drift": 2, "jitter": 0.3}, {"jitter": 3}])
def test_waiting_at_a_light_adds_no_road_and_few_frames(error, tmp_path):
    along = drives.distances(600, 12, RATE, wait=120)
    drive = placed(tmp_path, drives.fixes(along, RATE, **error), len(along))
    assert np.abs(drive.positions.chainage - along).max() < (12 if error else 1)
    assert drive.positions.chainage[-1] == pytest.approx(along[-1], rel=0.015)
    taken = along[drive.by_distance(1.5)]
    assert len(taken) < 1.1 * 600 / 1.5 and np.diff(taken).max() < 3.5 and not drive.notes


def test_a_jump_adds_no_road_and_a_paused_logger_leaves_no_gap(tmp_path):
    along = drives.distances(600, 12, RATE, wait=60)
    points = drives.fixes(along, RATE)
    points[10] = (points[10][0], points[10][1] + 0.001, points[10][2])
    drive = placed(tmp_path, points[:28] + points[87:], len(along))
    assert np.abs(drive.positions.chainage - along).max() < 1.5 and not drive.gaps


def test_frames_in_a_gap_or_outside_the_track_have_no_position(tmp_path):
    along = drives.distances(600, 10, RATE)
    points = drives.fixes(along, RATE)
    drive = placed(tmp_path, points[:21] + points[30:51], len(along), start=1000)
    assert np.ravel(drive.gaps) == pytest.approx([1200, 1300], abs=1)
    taken = along[drive.by_distance(2)]
    assert not ((taken > 200.5) & (taken < 299.5)).any() and 495 < taken.max() <= 511
    assert "9 seconds" in drive.notes[0] and "100 m" in drive.notes[1]


def test_the_cameras_clock(tmp_path):
    points = drives.fixes(drives.distances(300, 10, RATE), RATE)
    with pytest.raises(BlemishError, match=r"not overlap.*11:30:00 to.*09:30:00 to.*UTC\+2, pass --time-offset -7200"):
        placed(tmp_path, points, 200, late=7200)
    with pytest.raises(BlemishError, match="--start-time 2025-05-01T09:30:00Z"):
        placed(tmp_path, points, 200, late=None)
    with pytest.raises(BlemishError, match="must be like"):
        placed(tmp_path, points, 200, start_time="noon")
    for late, settings in (
        (7200, {"time_offset": -7195}),
        (None, {"start_time": "2025-05-01T11:30:05+02:00"}),
        (None, {"start_time": START + timedelta(seconds=5)}),
        (99, {"start_time": "track", "time_offset": 5}),
    ):
        first = placed(tmp_path, points, 200, late, **settings).positions.places[0]
        assert first == pytest.approx(drives.place_of(50), abs=1e-6)
    assert placed(tmp_path, nmea(*GGA), 5, late=52_199).positions.places[0] == pytest.approx((-11.5, 48.25))


@pytest.mark.parametrize(
    ("name", "options"),
    [("v.mp4", {}), ("v.mov", {"movflags": "faststart"}), ("v.mkv", {}), ("2025_0501_093000.ts", {})],
)
def test_a_videos_times_and_frames_after_a_seek(name, options, tmp_path):
    ticks = [*range(40), *range(40, 240, 2)]  # the frame rate halves
    with av.open(tmp_path / name, "w", options=options) as video:
        video.metadata["creation_time"] = START.isoformat()
        stream = video.add_stream("libx264", 25, {"g": "10"}, width=32, height=32)
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(plain(1)[0, :32, :32] - np.uint8(number), "rgb24")
            frame.pts = tick
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    clock = open_footage(tmp_path / name, 1).clock()
    assert clock.start == START.timestamp() and 25 * clock.seconds == pytest.approx(ticks)
    every, sought = dict(Video(tmp_path / name).frames()), dict(Video(tmp_path / name).frames_at([3, 70, 71, 139]))
    assert list(sought) == [3, 70, 71, 139] and all((pixels == every[n]).all() for n, pixels in sought.items())


@pytest.mark.slow
def test_photos_from_above_on_a_track(tmp_path):
    def exif(number):
        tags = Image.Exif()
        taken = START + timedelta(hours=-5, seconds=number // 2)
        tags[ExifTags.IFD.Exif] = {0x9003: f"{taken:%Y:%m:%d %H:%M:%S}"} | ({0x9011: "-05:00"} if has_zone else {})
        return tags

    pixels, shapes = road(256, 2400, seed=1)
    track = put(tmp_path / "t.gpx", drives.gpx(drives.fixes(1.12 * np.arange(21), 2)))
    has_zone = False
    with pytest.raises(BlemishError, match="--time-offset 18000"):
        survey(write_frames(tmp_path / "a", plain(4), exif), tmp_path / "out", positions=track)
    has_zone = True
    folder = write_frames(tmp_path / "b", frames_of(pixels, 160, 112), exif)
    put(folder / "f99.jpg", plain(1)[0])
    found = survey(folder, tmp_path / "out", positions=track)
    assert len(found.distresses) == len(shapes) and found.skipped == {"f99.jpg": "it has no position"}
    assert sum(d.length_m for d in found.distresses) == pytest.approx(0.01 * true_length(shapes), rel=0.03)
    with pytest.raises(BlemishError, match="is gone"):
        survey(tmp_path / "a", tmp_path / "out", positions=track, time_offset=18_000, resume=True)

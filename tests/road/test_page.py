import base64
import re

from roads import plain, survey, write_frames


def test_spaced_frames_leave_the_chart_in_its_grades_and_the_worst_stretches_are_numbered(tmp_path):
    frames = write_frames(tmp_path / "frames", plain(6, (2, 20, 10, 24, 100), (4, 60, 60, 110, 110)))
    rows = "".join(f"f{n}.jpg,{5 * n},{50 + n * 4.5e-5},8\n" for n in range(6))
    (tmp_path / "p.csv").write_text("frame,chainage,latitude,longitude\n" + rows, "utf-8")
    assert survey(frames, tmp_path / "out", positions=tmp_path / "p.csv", section=10).gaps
    page = (tmp_path / "out/report.html").read_text("utf-8")
    strip, route = (
        base64.b64decode(svg).decode() for svg in re.findall(r'src="data:image/svg.xml;base64,(.*?)"', page)
    )
    assert ">excellent<" in strip and "not surveyed" not in strip and ">seen<" in strip
    for chart in (strip, route):
        assert re.findall(r"fill: #ffffff[^>]*>(\d)</text>", chart) == ["1", "2"]

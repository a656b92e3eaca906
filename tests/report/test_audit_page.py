from conftest import put, surface

import blemish


def test_a_problem_is_shown_with_its_picture_and_names_stay_text(tmp_path):
    for name in ("a/<u>.png", "b/copy.png"):
        put(tmp_path / "data" / name, surface())
    blemish.audit(tmp_path / "data", out=tmp_path / "out")
    page = (tmp_path / "out" / "audit.html").read_text("utf-8")
    assert "data:image/jpeg" in page and "&lt;u&gt;.png" in page and "<u>" not in page

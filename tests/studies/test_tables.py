from blemish.studies.tables import Row, Table


def test_a_table_says_plainly_what_exceeds_the_noise_and_keeps_names_as_text(tmp_path):
    base = Row("=base", {"accuracy": [0.9, 0.9, 0.9]}, {"accuracy": 0.9882})
    others = {"one image_better": [0.905] * 3, "50% | <b>": [0.5, 0.51, 0.52], "single": [0.2]}
    table = Table(
        "T", ["accuracy"], [base, *(Row(n, {"accuracy": v}, {}, base) for n, v in others.items())], "M", grain=0.0025
    )
    assert [line.rpartition("which ")[2] for line in table.statements()] == [
        "is within the noise.",
        "exceeds the noise.",
        "cannot be judged from one seed.",
    ]
    table.write(tmp_path)
    assert "'=base,3,0.9," in (tmp_path / "table.csv").read_text("utf-8")
    assert r"| 50% \| \<b\> | 51.0 ± 2.5 | – |" in (tmp_path / "table.md").read_text("utf-8")
    assert r"one image\_better & 90.5 $\pm$ 0.0 & -- \\" in (tmp_path / "table.tex").read_text("utf-8")

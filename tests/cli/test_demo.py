def test_demo(tmp_path, run, fail):
    output = run(f"demo --patients 30 --out '{tmp_path}'")
    assert output.startswith("Making 30 phantom patients...\n")
    assert "Against simpler explanations: Image model 'combined'\nSimpler" in output
    for text in (
        "p tests the image",
        "combined",
        "table only",
        "Odds ratios",
        "age 1.050",
    ):
        assert text in output
    assert (tmp_path / "report.html").is_file()
    assert "holds other data" in fail(f"demo --patients 31 --out '{tmp_path}'")

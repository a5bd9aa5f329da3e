"""`passviz size` at the command line."""


def test_the_demo_leads_with_its_tied_weight_and_its_dynamic_length(cli, sample_path):
    lines = cli("size", sample_path("size")).stdout.splitlines()
    assert " ".join(lines).startswith(
        "128 of 295 kB is the float32 embedding embed.weight, which is also stored as head.weight"
    )
    assert "tokens.shape[1], planned at its upper bound of 256" in " ".join(map(str.strip, lines))


def test_all_lists_every_part_of_the_json(cli, sample_path, sample_trace):
    size = cli.json("size", sample_path("size"))
    total = sample_trace("size").outcome.program_size
    assert size["program_bytes"] == sum(part["bytes"] for part in size["parts"]) == total
    short, whole = (cli("size", sample_path("size"), *flags).stdout for flags in ([], ["--all"]))
    assert "down.bias" not in short
    assert all(part["name"] in whole for part in size["parts"])


def test_a_trace_cannot_be_kept_again(cli, story):
    assert "is already a trace" in cli("size", story, "-o", "again.passviz", code=2).stderr

import pytest

from stream_bandit.errors import InvalidInput
from stream_bandit.experiments.changes import parse_experiment
from stream_bandit.experiments.files import read_experiments_file
from stream_bandit.times import parse_time


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "experiments.yaml").write_bytes(text.encode(encoding))
        return read_experiments_file(tmp_path / "experiments.yaml")

    return read_text


@pytest.mark.parametrize(
    "name",
    [
        "no",
        "On",
        "true",
        "010",
        "0x1F",
        "1.10",
        "1e3",
        "1_000",
        "+7",
        "-0",
        "16:9",
        "2027-01-31",
        ".inf",
        "7",
    ],
)
def test_a_name_is_what_was_typed(read, name):
    bare, full = read(f"""
        experiments:
          - name: {name}
            arms: [{name}]
            holdout: {{arm: {name}, share: 0.1}}
            segment_by: [{name}]
          - name: other
            arms: [{{name: {name}}}]
            reward: outcome
            outcomes: {{{name}: 1}}
    """)
    names = [
        bare.name,
        bare.arms[0].name,
        bare.holdout.arm,
        *bare.segment_by,
        full.arms[0].name,
        *full.outcomes,
    ]
    assert names == [name] * 6


def test_other_values_keep_their_types(read):
    [experiment] = read("""
        x-shared: &shared {floor: 5e-2, arms: [1.10]}
        experiments:
          - <<: *shared
            name: ads
            arms:
              - {name: a, paused: yes, start: 2027-01-31,
                 payload: {name: 1.5, zip: 01234, country: NO, day: 2027-01-31}}
              - {name: b, end: 2027-01-31 09:00:00+01:00, payload: [true, null, 3]}
    """)
    first, second = experiment.arms
    assert (experiment.floor, first.paused, first.start) == (0.05, True, parse_time("2027-01-31"))
    assert first.payload == {"name": 1.5, "zip": "01234", "country": "NO", "day": "2027-01-31"}
    assert (second.end, second.payload) == (parse_time("2027-01-31T08:00:00Z"), [True, None, 3])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(read, encoding):
    assert read("experiments:\r\n  - name: café\r\n    arms: [a]\r\n", encoding)[0].name == "café"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("arms: []", "arms: list at least one"),
        ("arms: [a, null]", r"arms\[1\].name"),
        ("arms: [7, '7']", "listed 2 times"),
        ("arms: a", "arms: expected a list"),
        ("arms: [a], arms: [b]", "line 1: 'arms' is given twice"),
        ("arms: [a], window: 30", "window: expected a duration with a unit"),
        ("arms: [a], window: 31d", "window: must be .* at most 30d"),
        ("arms: [a], flor: 0.1", "flor: unknown field"),
        ("arms: [a], segment_by: device", "segment_by: expected a list"),
        ("arms: [a], floor: 5%", "floor"),
        ("arms: [a], floor: true", "floor"),
        ("arms: [a], holdout: {arm: b, share: 0.1}", "holdout.arm"),
        ("arms: [{name: a, min_share: 0.6}], holdout: {arm: a, share: 0.5}", "add up to 1.1"),
        ("arms: [{name: a, min_share: 0.6}], floor: 0.5", "min_share, floor"),
        ("arms: [{name: a, start: 2027-02-01, end: 2027-01-01}]", "end: must be after start"),
        ("arms: [{name: a, start: 01/02/2027}]", r"arms\[0\].start: expected a time"),
        (f"arms: [{{name: a, payload: {'x' * 70_000}}}]", "payload: must be at most"),
        ("arms: [{name: a, payload: 1e999}]", "payload"),
        ("arms: [a], segment_by: [x, x]", "segment_by"),
        ("arms: [a], features: {age: number}", "features.age"),
        ("arms: [a], features: {age: numeric}, segment_by: [x]", "segment_by: .*categorical feature"),
        ("arms: [{name: a, attributes: {tall: true}}], policy: ucb", "policy: "),
        ("arms: [a], model: linear, prior: {alpha: 1, beta: 9}", "prior: "),
        ("arms: &loop [*loop]", "nested too deeply"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_names_its_field(read, fields, message):
    with pytest.raises(InvalidInput, match=message):
        read(f"experiments: [{{name: ads, {fields}}}]")


@pytest.mark.parametrize(
    "text", ["", "- name: ads", "experiments: ads", "experiments: []\nfloor: 0.1", "a: [b"]
)
def test_a_file_of_another_shape_is_refused(read, text):
    with pytest.raises(InvalidInput, match=r"experiments\.yaml"):
        read(text)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("\t- name: a", "line 2: found a tab"),
        ("  - name: a\n   arms: [b]", "line 3: the indentation"),
        ("  - name: a\n      arms: [b]", "line 3: unexpected colon"),
        ("  - arms: [b\n    name: a", r"line 3: a comma or a closing \]"),
        ("  - name:\xa0a\n    arms: [b]", "line 2: a no-break space"),
        ("  - name: a\n```", "line 3: remove the Markdown fence"),
    ],
)
def test_a_slip_in_the_yaml_is_named_with_its_line(read, lines, message):
    with pytest.raises(InvalidInput, match=message):
        read(f"experiments:\n{lines}\n")


def test_every_wrong_experiment_is_reported(read):
    with pytest.raises(InvalidInput, match=r'(?s)\[0\] \("a"\).*\[1\].*"b" is listed 2 times'):
        read("experiments: [{name: a}, 7, {name: b, arms: [x]}, {name: b, arms: [y]}]")


def test_a_stand_in_s_name_is_refused_for_an_arm():
    with pytest.raises(InvalidInput, match=r"arms: the name \(other\) is reserved"):
        parse_experiment({"name": "ads", "arms": ["a", "(other)"]})

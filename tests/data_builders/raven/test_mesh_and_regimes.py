"""I-RAVEN-Mesh and A-I-RAVEN: the original files are read whole, and ours are like them."""

import collections
import functools
import io
from xml.etree import ElementTree

import numpy as np
import pytest
import reference_data
from frequencies import disagreements
from reference_data import MESH, REGIMES

import scl_jax
from data_builders.raven import LAYOUTS, RavenGenerator, answers, check, draw, lines, npz, xml
from data_builders.raven.answers import differences
from data_builders.raven.problem import Problem, broken_rules

RAVEN = "--config=configs/raven.py"
# Each regime's attributes, and their rule in training and validation.
TABLE = {
    **{name: (name.split("-"), "Constant") for name in ("color", "size", "type")},
    **{name: (name.split("-"), "Constant") for name in ("color-size", "color-type", "size-type")},
    "position": (["number", "position"], "Constant"),
    "color-progression": (["color"], "Progression"),
    "color-arithmetic": (["color"], "Arithmetic"),
    "color-distributethree": (["color"], "Distribute_Three"),
}
IN_THE_ARCHIVE = ("color", "position", "size-type", "color-arithmetic")


def generate(count, **options):
    generator = RavenGenerator(seed=11, **options)
    return [(generator.problem(x, k), k % 10 >= 8) for x in LAYOUTS for k in range(count)]


@functools.cache
def our_meshes():
    return [problem for problem, _ in generate(500, mesh=True)]


def their_meshes():
    return [problem for problem, _ in reference_data.by_name(MESH).values()]


def their_regime(regime):
    found = reference_data.by_name(REGIMES).items()
    return [(x, name.endswith("_test")) for name, (x, _) in found if f"/{regime}/" in name]


def follows_the_table(problem, regime, is_test):
    attributes, rule = TABLE[regime]
    return all(
        (rules[name] == rule) != is_test
        if len(component.levels(name)) > 1
        else rules[name] == "Constant"
        for component, rules in zip(problem.layout.components, problem.rules, strict=True)
        for name in attributes
        if name in rules
    )


def changed_in_the_mesh(problem):
    candidates, mesh = problem.scenes[8:], len(problem.rules) - 1
    edits = {edit for x in candidates for edit in differences(candidates[problem.target], x)}
    return "/".join(sorted(attribute for index, attribute in edits if index == mesh))


def shortcuts(problem):
    """Returns the chances of ignoring the mesh, of using it alone, and of the fewest lines."""
    candidates, mesh = problem.scenes[8:], len(problem.rules) - 1
    right, fewest = candidates[problem.target], min(len(x[mesh]) for x in candidates)
    picks = np.array(
        [
            [
                all(edit.component == mesh for edit in differences(right, x)),
                all(index != mesh for index, _ in broken_rules(problem, x)),
                len(x[mesh]) == fewest,
            ]
            for x in candidates
        ]
    )
    return picks[problem.target] / picks.sum(0)


@pytest.mark.slow
@reference_data.needed
@pytest.mark.parametrize(
    ("archive", "regime", "count"), [(MESH, "", 490), *((REGIMES, x, 140) for x in IN_THE_ARCHIVE)]
)
def test_every_original_file_is_read_pixel_for_pixel(archive, regime, count):
    settings = {"data.source": str(reference_data.FOLDER / archive), "data.regime": regime}
    config = scl_jax.load_config("configs/raven.py", settings | {"data.image_size": 160})
    dataset = scl_jax.prepare(config)
    split = dataset.split("all")
    assert split.count == count
    assert set(dataset.metadata.get("withheld", ())) == set(TABLE[regime][0] if regime else ())
    files = reference_data.files_in(archive)
    folder = f"A-I-RAVEN/{regime}" if regime else "I-RAVEN-Mesh"
    for row in range(count):
        example = {key: x[0] for key, x in split.read(np.array([row])).items()}
        path = f"{folder}/{example['id'].decode()}"
        stored = np.load(io.BytesIO(files[path]))
        np.testing.assert_array_equal(example["panels"], stored["image"])
        np.testing.assert_array_equal(example["meta_matrix"], stored["meta_matrix"])
        assert example["target"] == stored["target"]
        listed, _ = reference_data.by_name(archive)[path.removesuffix(".npz")]
        problem = Problem.from_arrays(example)
        assert (problem.layout, problem.rules) == (listed.layout, listed.rules)
        assert [set(x) for x in problem.scenes[0]] == [set(x) for x in listed.scenes[0]]


@pytest.mark.slow
@reference_data.needed
def test_redrawing_the_original_meshes_gives_their_pixels():
    errors = collections.defaultdict(list)
    for problem, panels in reference_data.by_name(MESH).values():
        difference = abs(draw(problem.layout, problem.scenes).astype(int) - panels)
        errors[problem.layout.name].append(difference.mean())
        for panel, scene in zip(difference, problem.scenes, strict=True):
            ink = np.zeros((160, 160), np.uint8)
            for line in scene[-1]:
                lines.MESH.draw(ink, line)
            assert not panel[ink > 0].any()
    assert len(errors) == 7
    assert all(np.mean(own) < 0.045 for own in errors.values())


@reference_data.needed
def test_the_original_answers_obey_the_meshs_rule_and_no_changed_mesh_does():
    for problem in their_meshes():
        candidates, mesh = problem.scenes[8:], len(problem.rules) - 1
        for scene in candidates:
            is_changed = sorted(scene[mesh]) != sorted(candidates[problem.target][mesh])
            assert any(index == mesh for index, _ in broken_rules(problem, scene)) == is_changed


@pytest.mark.slow
@reference_data.needed
def test_the_meshs_changed_attributes_and_the_shortcuts_are_as_in_the_original():
    listed = collections.Counter()
    for name, data in reference_data.files_in(MESH).items():
        if name.endswith(".npz"):
            of_mesh = np.load(io.BytesIO(data))["meta_answer_mods"][2::3, :2].any(0)
            listed["/".join(np.array(["number", "position"])[of_mesh])] += 1
    assert listed == {"number": 286, "position": 68, "number/position": 136}
    ours = collections.Counter(map(changed_in_the_mesh, our_meshes()))
    for name, count in listed.items():
        share = ours[name] / ours.total()
        assert abs(count / 490 - share) < 3 * np.sqrt(share * (1 - share) / 490)

    theirs, ours = (np.array(list(map(shortcuts, x))) for x in (their_meshes(), our_meshes()))
    np.testing.assert_allclose(theirs.mean(0), (0.43, 0.32, 0.14), atol=0.003)
    assert (abs(theirs.mean(0) - ours.mean(0)) < 3 * ours.std(0) / np.sqrt(490)).all()


@pytest.mark.slow
@reference_data.needed
def test_our_meshes_are_distributed_as_the_originals():
    assert disagreements(their_meshes(), our_meshes()) == []


@pytest.mark.slow
@reference_data.needed
@pytest.mark.parametrize("fault", ["any count is drawn", "the mesh may not matter"])
def test_a_planted_difference_in_the_mesh_is_noticed(fault, monkeypatch):
    if fault == "any count is drawn":

        class Uncapped(lines.Lines):
            most_drawn = None

        monkeypatch.setattr(lines, "MESH", Uncapped(**vars(lines.MESH)))
    else:
        monkeypatch.setattr(answers, "_three_of", lambda rng, _, x: rng.sample(x, min(3, len(x))))
    assert disagreements(their_meshes(), [problem for problem, _ in generate(300, mesh=True)])


@pytest.mark.slow
@reference_data.needed
@pytest.mark.parametrize("regime", IN_THE_ARCHIVE)
def test_the_original_regimes_follow_the_table_and_ours_are_distributed_alike(regime):
    theirs, ours = their_regime(regime), generate(300, regime=regime)
    assert len(theirs) == 140
    for problem, is_test in theirs:
        assert follows_the_table(problem, regime, is_test)
        assert check(problem).fitting == (problem.target,)
    for wanted in (False, True):
        samples = ([x for x, is_test in own if is_test == wanted] for own in (theirs, ours))
        assert disagreements(*samples) == []
    assert disagreements([x for x, is_test in theirs if not is_test], [x for x, t in ours if t])


@pytest.mark.slow
@pytest.mark.parametrize("regime", TABLE)
def test_each_generated_regime_follows_the_table(regime):
    problems = generate(60, regime=regime)
    for problem, is_test in problems:
        assert follows_the_table(problem, regime, is_test)
        assert check(problem).fitting == (problem.target,)
    name = TABLE[regime][0][-1]
    met = {problem.rules[-1].get(name) for problem, is_test in problems if is_test}
    assert len(met - {None, TABLE[regime][1]}) == (2 if name == "type" else 3)


@pytest.mark.parametrize(
    "options",
    [{}, {"answers": "raven"}, {"answers": "raven-fair"}, {"columns": True}, {"varied": True}],
)
def test_exactly_one_candidate_fits_a_generated_mesh(options):
    problems = [problem for problem, _ in generate(30, mesh=True, **options)]
    assert all(check(problem).fitting == (problem.target,) for problem in problems)
    share = np.mean([problem.layout.has_overlay for problem in problems])
    assert 0.15 < share < 0.35 if "varied" in options else share == 1


def test_three_slots_on_is_a_quarter_turn_anticlockwise():
    def centre(slot):
        return np.array(lines.MESH.slots[slot % 12]) - 0.5

    for slot in range(12):
        row, column = centre(slot)
        np.testing.assert_allclose(centre(slot + 3), (-column, row), atol=1e-9)


@pytest.mark.slow
@reference_data.needed
@pytest.mark.parametrize("archive", [MESH, REGIMES])
def test_we_write_an_original_problem_as_its_generator_did(archive):
    files = reference_data.files_in(archive)
    for stem, (problem, panels) in list(reference_data.by_name(archive).items())[::10]:
        ours = np.load(io.BytesIO(npz.write_problem(problem, panels, later_form=True)))
        theirs = np.load(io.BytesIO(files[f"{stem}.npz"]))
        assert set(ours) == set(theirs)
        for key in theirs:
            assert (ours[key].dtype, ours[key].shape) == (theirs[key].dtype, theirs[key].shape)
            if key != "meta_answer_mods":
                np.testing.assert_array_equal(ours[key], theirs[key])
        # A change of position cannot be seen in a candidate whose number has changed too.
        mods = theirs["meta_answer_mods"]
        mods[:, 1] &= 1 - mods[:, 0]
        np.testing.assert_array_equal(ours["meta_answer_mods"][:, :2], mods[:, :2])

        trees = [
            ElementTree.fromstring(x) for x in (xml.write_problem(problem), files[f"{stem}.xml"])
        ]
        for path in ("Rules/Rule_Group/Rule", "Panels/Panel/Struct/Component"):
            assert [x.attrib for x in trees[0].findall(path)] == [
                x.attrib for x in trees[1].findall(path)
            ]


@pytest.mark.parametrize("setting", ["mesh=True", "regime=size-type"])
def test_generated_files_give_the_dataset_that_the_generator_gives(setting, tmp_path, run):
    small = ("--config.data.problems_per_layout=10", "--config.data.layouts=2x2,L-R")
    run("generate", RAVEN, *small, f"--config.data.{setting}", f"--out={tmp_path / 'size-type'}")
    name, value = setting.split("=")
    own = {"data.problems_per_layout": 10, "data.layouts": "2x2,L-R", f"data.{name}": value}
    splits = [
        scl_jax.prepare(scl_jax.load_config("configs/raven.py", settings)).split("all")
        for settings in (own, {"data.source": str(tmp_path / "size-type")})
    ]
    direct, stored = (split.read(np.arange(20)) for split in splits)
    assert direct.keys() == stored.keys()
    assert ("mesh_lines" in direct) == (name == "mesh")
    for key in direct:
        np.testing.assert_array_equal(direct[key], stored[key])


@pytest.mark.slow
def test_eval_reports_by_the_meshs_rule(run):
    flags = (
        "--config.data.regime=color",
        "--config.data.mesh=True",
        "--config.data.layouts=Center",
    )
    report = run("eval", "--model=iraven", *flags, "--config.data.problems_per_layout=300")
    table = report["by_mesh_rule"]
    assert len(table) == 7
    assert sum(row["count"] for row in table.values()) == report["count"] == 60
    right = sum(row["count"] * row["accuracy"] for row in table.values())
    assert right == pytest.approx(60 * report["accuracy"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["regime=colour"], "color"),
        (["regime=all"], "A-I-RAVEN"),
        (["regime=color", "held_out=size,Constant"], "Choose one"),
        (["regime=color", "varied=True"], "varied"),
        (["mesh=True", "relations=1"], "Rel-k"),
        (["mesh=True", "layouts=Random"], "cannot lie over Random"),
        (["mesh=True", "source=."], "data.source is set"),
        (["mesh=True", "name=pgm"], "is for raven"),
    ],
)
def test_settings_that_cannot_go_together_are_refused(settings, cause, refused):
    assert cause in refused("prepare", RAVEN, *(f"--config.data.{x}" for x in settings))

"""Random histories of a repository, with kills, refusals and people who meddle in its destination.

Each output is held against what a first run makes of the same source, alone and undisturbed.
Set GRAPHWRIGHT_TEST_HISTORIES to play more than the usual few.
"""

import hashlib
import json
import os
import random
import uuid
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pathlib import Path

import pytest

from graphwright.audit.intents import unrecorded
from graphwright.errors import GraphwrightError
from graphwright.operations.rollback import roll_back_run, roll_back_to
from graphwright.operations.withdraw import withdraw_outputs
from graphwright.passes import plug_ins
from graphwright.storage.swap import NOTICE
from support.containers import TRITON_CONFIG, graph_file, saved_model
from support.faults import Faults, build_each_once
from support.repository import Site

HISTORIES = int(os.environ.get("GRAPHWRIGHT_TEST_HISTORIES", "0"))
STEPS = 30

# Each model, by the start of its files' keys, and the file that it shares.
MODELS = {
    "a.": "labels.txt",
    "b.": "labels.txt",
    "m/1/": "m/labels.txt",
    "m/2/": "m/labels.txt",
    "t/1/": "t/config.pbtxt",
    "t/2/": "t/config.pbtxt",
}
OPENED = (".pb", ".pbtxt", ".graphdef", ".onnx", ".xml")
MEDDLED = [*set(MODELS.values()), "a.pb", "a.xml", "a.bin", "b.onnx", "b.pbtxt", "notes.txt"]
MEDDLED += ["m/1/saved_model.pb", "m/2/assets/own", "m/1/variables/variables.index"]
MEDDLED += ["t/2/model.graphdef", "t/2/model.onnx"]

FREEZE = {"freeze": {"values": {"scale": 2}}, "verify": "off"}
PLAIN_A = {"match": "/a.*", "recipe": "as_pb"}
OVERRIDES = [
    [PLAIN_A],
    [PLAIN_A | FREEZE, {"match": "**"} | FREEZE],
    [PLAIN_A, {"match": "t/2/"} | FREEZE],
    [PLAIN_A, {"match": "/b.pb", "recipe": "as_text"}],
    [PLAIN_A | {"export": "openvino"}, {"match": "/b.pb", "export": "onnx"}],
    [PLAIN_A | {"export": "openvino"}, {"match": "t/2/", "export": "onnx"}],
]


class Fleet(Site):
    def pipeline(self):
        if vars(self).get("_loaded", [None])[0] != repr(self.settings):
            self._loaded = repr(self.settings), super().pipeline()
        return self._loaded[1]

    def file(self):
        body = json.loads((path := super().file()).read_text())
        formats = {"as_pb": "graphdef", "as_text": "graphdef_text"}
        body["recipes"] |= {name: self.recipe | {"format": each} for name, each in formats.items()}
        path.write_text(json.dumps(body))
        return path


@pytest.fixture(scope="module")
def memory(tmp_path_factory):
    return {"folder": tmp_path_factory.mktemp("memory"), "versions": {}}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def belongs(key, model):
    return key.startswith(model) or key == MODELS[model]


class History:
    """`foreign` has what people put in the destination, and None for what they took away."""

    def __init__(self, site, seed, faults, memory):
        self.site, self.faults, self.memory = site, faults, memory
        self.random, self.story = random.Random(seed), [f"seed {seed}"]
        self.source, self.foreign, self.displaceable = {}, {}, set()
        self.versions = {model: [] for model in MODELS}
        self.runs, self.wrongs, self.is_forced = [], [], False
        if not site.root.startswith("s3://"):  # Any change could be the last before a kill.
            faults.before_each = self.watch
        site.keep = self.random.choice([2, 2, 2, 0])
        site.settings = {"carry": "labels.txt", "overrides": self.random.choice(OVERRIDES)}
        self.change({"t/config.pbtxt": TRITON_CONFIG, "labels.txt": b"0", "m/labels.txt": b"0"})
        for model in self.random.sample(list(MODELS), 5):
            self.upload(model)

    def play(self):
        acts = {self.upload: 5, self.upload_shared: 4, self.remove: 1, self.rename: 1, self.run: 9}
        acts |= {self.edit_recipe: 3, self.roll_back: 4, self.withdraw: 2, self.meddle: 2}
        acts |= {self.tidy: 1, self.slow_run: 1}
        for act in [self.run, *self.random.choices(list(acts), list(acts.values()), k=STEPS)]:
            act()
            self.check()
        self.run(is_calm=True)
        self.check()

    def change(self, files):
        self.story.append({k: v and sha256(v)[:4] for k, v in files.items()})
        self.site.raw.delete(key for key, content in files.items() if content is None)
        self.site.upload({key: content for key, content in files.items() if content is not None})
        self.source = {key: each for key, each in (self.source | files).items() if each is not None}

    def upload(self, model=None):
        model, weight = model or self.random.choice(list(MODELS)), self.random.choice([2.0, 3.0])
        if model.startswith("m/"):
            files = saved_model(weight) | {"assets/extra": b"extra" if weight == 2 else None}
        else:
            usual = "model.graphdef" if model.startswith("t/") else "pb"
            name = "graphdef" if f"{model}graphdef" in self.source else usual
            files = {name: graph_file(weight)}
        if self.random.random() < 0.15:
            files[next(name for name in files if name.endswith(("pb", "graphdef")))] = b""
        self.change({model + name: content for name, content in files.items()})

    def upload_shared(self):
        key = self.random.choice(list(MODELS.values()))
        start = TRITON_CONFIG if key.startswith("t/") else b""
        self.change({key: start + b"# %d" % self.random.randrange(2)})
        for model in (each for each in MODELS if MODELS[each] == key):
            if self.random.random() < 0.7:
                self.upload(model)

    def remove(self):
        start = self.random.choice([*MODELS, "labels.txt"])
        self.change({key: None for key in self.source if key.startswith(start)})

    def rename(self):
        for old, new in [("a.pb", "a.graphdef"), ("a.graphdef", "a.pb")]:
            if old in self.source:
                self.change({old: None, new: self.source[old]})
                break

    def edit_recipe(self):
        self.site.settings["overrides"] = self.random.choice(OVERRIDES)
        self.story.append(f"recipe {OVERRIDES.index(self.site.settings['overrides'])}")

    def meddle(self):
        key = self.random.choice(sorted(MEDDLED))
        content = self.random.choice([b"by hand %d" % len(self.story)] * 3 + [None])
        self.story.append(f"meddle {key} {content}")
        if any(key in version for each in self.versions.values() for version in each):
            self.displaceable.add(key)
        self.foreign[key] = content
        self.site.ready.delete([key]) if content is None else self.site.ready.put(key, content)

    def tidy(self):
        self.story.append("tidy")
        self.site.ready.delete(key for key, content in self.foreign.items() if content)
        self.foreign = dict.fromkeys(self.foreign)

    def run(self, is_calm=False):
        self.note_versions()
        self.is_forced = not is_calm and self.random.random() < 0.1
        only = None if is_calm else self.random.choice([None] * 18 + ["a.*", "t/2/"])
        done = self.attempt(
            f"run force={self.is_forced} only={only}",
            lambda: self.site.run(force=self.is_forced, only=only),
            is_calm,
        )
        if done:
            self.story.append((done.published, done.errors))
            for error in done.errors:
                assert "internal error" not in error
                key = error.partition(" is in the way")[0].partition("/ready/")[2]
                assert "is in the way" not in error or self.foreign.get(key)
            self.runs += filter(None, done.results)
            self.check_the_log()
            assert only or {job.model for job in self.site.plan().jobs} <= {
                model for model, status in done.statuses.items() if status != "published"
            }

    def slow_run(self):
        """Something else happens between its plan and its work."""
        self.note_versions()
        plan, settings = self.site.plan(), deepcopy(self.site.settings)
        self.story.append("plan")
        self.random.choice([self.withdraw, self.roll_back, self.run, self.upload_shared])()
        self.check()
        self.note_versions()
        self.site.settings = settings
        self.story.append(("the planned run", self.site.run(plan).errors))

    def roll_back(self):
        only = self.random.choice([None, None, None, "a.*", "m/1"])
        act = lambda: roll_back_run(self.site.pipeline(), "last", only=only)  # noqa: E731
        if self.runs and self.random.random() < 0.25:
            only = self.random.choice(self.runs)
            act = lambda: roll_back_to(self.site.pipeline(), only.result_id)  # noqa: E731
        self.operate(f"rollback {getattr(only, 'model', only)}", act)

    def withdraw(self):
        only = self.random.choice([None, None, "a.*", "b.*", "m/", "t/", "t/1/"])
        pipeline = self.site.pipeline()
        self.operate(
            f"withdraw {only}", lambda: withdraw_outputs(pipeline, orphans=not only, only=only)
        )

    def operate(self, name, act):
        with suppress(GraphwrightError):
            if done := self.attempt(name, act):
                self.story.append([(a.model, a.outcome, a.detail[-90:]) for a in done.actions])
                self.check_the_log()

    def attempt(self, name, act, is_calm=False):
        """What it returns, or None if it met a fault."""
        kind = None if is_calm else self.random.choice([None, None, "kill", "refusal", "refusals"])
        only = self.random.choice(["", "", "commits/", "swaps", "labels.txt", ".pb", "intents"])
        after = self.random.randrange(self.random.choice([3, 8]) if only else 40)
        self.story.append(f"{name}: {kind} after {after} changes to {only!r}")
        with self.faults.striking(kind, after, only):
            done = act()
        return None if self.faults.has_struck else done

    def note_versions(self):
        for model, versions in self.versions.items():
            files = {key: each for key, each in self.source.items() if belongs(key, model)}
            key = repr((sorted(files.items()), self.site.settings))
            if key not in self.memory["versions"]:
                folder = self.memory["folder"] / uuid.uuid4().hex
                alone = Fleet(str(folder), folder.parent, settings=self.site.settings)
                alone.upload(files | {"README": b""})
                alone.run()
                self.memory["versions"][key] = alone.outputs()
            if (version := self.memory["versions"][key]) not in versions:
                versions.append(version)

    def check(self):
        raw = self.site.raw
        assert {each.key: raw.read(each.key) for each in raw.list()} == self.source
        there = self.site.outputs()
        for key, content in list(self.foreign.items()):
            if there.get(key) == content:
                continue
            del self.foreign[key]
            if content is not None:
                assert self.is_forced or key in self.displaceable, f"{key} was not graphwright's"
                log = self.site.log.store
                assert content in [log.read(each.key) for each in log.list("displaced/")], key
        self.is_forced = False
        assert not self.wrongs
        self.check_what_loads()

    def watch(self):
        """An assertion from here would only fail the model that is being published."""
        try:
            self.check_what_loads()
        except AssertionError as error:
            self.wrongs.append(error)

    def check_what_loads(self):
        there = self.site.outputs()
        if not self.site.root.startswith("s3://"):
            tops = {each.name for each in Path(self.site.ready.uri()).glob("*/")}
            assert tops <= {"m", "t"}, tops
        for model in MODELS:
            files = {key: each for key, each in there.items() if belongs(key, model)}
            for key in (key for key in files if key.endswith(OPENED) and key.startswith(model)):
                if key not in self.foreign and files[key] != NOTICE:
                    shown = {name: sha256(each)[:4] for name, each in files.items()}
                    # Triton reads just one of a version's formats.
                    others = {f"{model}model.onnx", f"{model}model.graphdef"} - {key}
                    assert any(self.is_whole(files, v, others) for v in self.versions[model]), shown

    def is_whole(self, files, version, unread):
        """A file that a loader opens may be closed while the others are as the version has them."""
        for key in {*files, *version} - self.foreign.keys() - unread:
            is_closed = key.endswith(OPENED) and files.get(key, NOTICE) == NOTICE
            is_closed = is_closed and key not in MODELS.values()
            if files.get(key) != version.get(key) and not is_closed:
                return False
        return bool(version)

    def check_the_log(self):
        """Each model's newest commit lists exactly what is there, but for people's own files."""
        log, newest = self.site.log, {}
        for entry in log.store.list("commits/"):
            newest[entry.key.rpartition("/")[0]] = entry.key
        results = [json.loads(log.store.read(key))["result"] for key in newest.values()]
        there = {key: sha256(each) for key, each in self.site.outputs().items()}
        listed = {}
        # After a rename, one output is recorded under two names until the orphan is withdrawn.
        has_two_names = sum(each["model"].startswith("a.") for each in results) > 1
        for result in results:
            uri = result["output_uri"].removeprefix(f"{self.site.root}/ready/")
            folder = uri if uri.startswith("m/") else uri.rpartition("/")[0]
            for line in result["output_files"]:
                key = os.path.normpath(f"./{folder}/{line[66:]}")
                listed.setdefault(key, set()).add(line[:64])
                if key not in self.foreign and not (has_two_names and uri == "a.pb"):
                    assert there.get(key) == line[:64], (result["model"], key)
        for key in there.keys() - self.foreign.keys():
            assert there[key] in listed.get(key, ()), f"{key} is unrecorded"
        assert (unrecorded(log), self.site.ready.list(".graphwright-swaps")) == ([], [])


@pytest.mark.usefixtures("no_pauses")
@pytest.mark.parametrize(
    ("kind", "seed"),
    [("local", seed) for seed in range(HISTORIES or 5)]
    + [("s3", -1 - seed) for seed in range(HISTORIES // 8 or 1)],
)
def test_nothing_is_destroyed_or_mixed(request, tmp_path, monkeypatch, memory, kind, seed):
    monkeypatch.setattr("graphwright.storage.swap.SILENCE_SECONDS", 0)
    monkeypatch.setattr(plug_ins, "entry_points", cache(plug_ins.entry_points))
    monkeypatch.setattr("graphwright.storage.store._REQUESTS_AT_ONCE", 1)
    build_each_once(monkeypatch)
    root = request.getfixturevalue("bucket").uri() if kind == "s3" else str(tmp_path / "site")
    history = History(Fleet(root, tmp_path), f"{seed}", Faults(monkeypatch), memory)
    try:
        history.play()
    finally:
        print(*history.story, sep="\n")

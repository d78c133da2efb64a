import json
import time
import uuid
from urllib.parse import quote_plus

import pytest

from graphwright.config.pipeline import load_pipeline
from graphwright.errors import StorageError
from graphwright.pipeline.planning.plan import plan_repository
from graphwright.pipeline.process import Run, process
from graphwright.storage.s3 import S3Store
from graphwright.uploads import watcher
from graphwright.uploads.inbox import Inbox
from support.fleet import Fleet, model
from support.processes import wait_for

QUIET = 5


class Bench:
    """A watcher on a clock that the test moves, whose runs wait until the test ends them."""

    def __init__(self, fleet, inbox=None):
        self.fleet, self.inbox = fleet, inbox
        self.now, self.started, self.going, self.warnings = 0, [], {}, []
        self.prefect_is_down = False
        fleet.configure(uploads={"quiet_seconds": QUIET})
        self.restart()

    def restart(self):
        warn = self.warnings.append
        self.watcher = watcher.Watcher(self.fleet.path, self, warn, self.inbox, lambda: self.now)

    def start(self, models):
        if self.prefect_is_down:
            raise ConnectionError
        self.started.append(models["a"])
        run = uuid.uuid4().hex
        self.going[run] = models["a"]
        return run

    def unfinished(self, runs):
        return self.going.keys() & runs

    def finish_runs(self):
        pipeline = load_pipeline(self.fleet.path)
        for run, models in self.going.items():
            plan = plan_repository(
                pipeline, *pipeline.repositories, models=models, trigger="upload"
            )
            for job in plan.jobs:
                process(job, Run(run, "upload"))
        self.going.clear()

    def look(self, after=0):
        """The models of each run that this look starts."""
        self.now += after
        before = len(self.started)
        if self.inbox:
            self.inbox.receive(0)
        self.watcher.look()
        return self.started[before:]

    def settle(self):
        return self.look() + self.look(QUIET)


class Queue:
    def __init__(self, bucket):
        self.bucket, self.sqs = bucket, bucket.server.client("sqs")
        self.url = self.sqs.create_queue(QueueName=bucket.name)["QueueUrl"]

    def send(self, body):
        self.sqs.send_message(QueueUrl=self.url, MessageBody=body)

    def announce(self, *keys):
        for key in keys:
            place = {"bucket": {"name": self.bucket.name}, "object": {"key": quote_plus(key)}}
            self.send(json.dumps({"Records": [{"eventName": "ObjectCreated:Put", "s3": place}]}))

    def __len__(self):
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        found = self.sqs.get_queue_attributes(QueueUrl=self.url, AttributeNames=names)
        return sum(map(int, found["Attributes"].values()))


@pytest.fixture
def polled(tmp_path):
    return Bench(Fleet(str(tmp_path / "store"), tmp_path / "pipeline.yaml"))


@pytest.fixture
def queue(moto_bucket):
    return Queue(moto_bucket)


@pytest.fixture
def notified(queue, tmp_path):
    bench = Bench(Fleet(queue.bucket.uri(), tmp_path / "pipeline.yaml"))
    bench.inbox = Inbox(queue.url, bench.warnings.append)
    bench.restart()
    return bench


def test_a_model_is_taken_once_it_has_stopped_changing_and_only_once(polled):
    polled.fleet.upload({"a/x.pbtxt": model(1)})
    assert polled.look() == []
    polled.fleet.upload({"a/x.pbtxt": model(2)})
    assert polled.look(QUIET) == polled.look(QUIET - 1) == []
    assert polled.watcher.seconds_until_due() == 1
    assert polled.look(1) == [["x.pbtxt"]]
    assert polled.look(100) == []
    polled.finish_runs()
    assert polled.look(100) == []
    polled.restart()
    assert polled.settle() == []
    polled.fleet.upload({"a/x.pbtxt": model(3), "a/y.pbtxt": model()})
    assert polled.settle() == [["x.pbtxt", "y.pbtxt"]]


def test_a_model_of_many_objects_waits_for_the_last(polled):
    shard = "variables/variables.data-0000{}-of-00002"
    for name in ("variables/variables.index", "saved_model.pb", shard.format(1)):
        polled.fleet.upload({f"a/m/1/{name}": b"."})
        assert polled.settle() == []
    polled.fleet.upload({f"a/m/1/{shard.format(0)}": b"."})
    assert polled.settle() == [["m/1"]]


def test_a_broken_upload_is_tried_once_even_across_a_restart(polled):
    polled.fleet.upload({"a/x.pb": b"broken"})
    assert polled.settle() == [["x.pb"]]
    polled.finish_runs()
    assert polled.look(1000) == []
    polled.restart()
    assert polled.settle() == []
    polled.fleet.upload({"a/x.pb": b"broken in another way"})
    assert polled.settle() == [["x.pb"]]


def test_a_model_whose_runs_are_lost_is_tried_a_few_times_with_growing_pauses(polled):
    polled.fleet.upload({"a/x.pbtxt": model()})
    polled.look()
    starts = []
    for _ in range(250):
        if polled.look(5):
            starts.append(polled.now)
        polled.going.clear()
    assert starts == [5, 35, 95, 215, 455]
    assert polled.warnings == [
        "a/x.pbtxt: 5 runs did not finish it; it waits for the next full run or upload"
    ]


def test_uploads_wait_behind_two_runs_but_not_for_ever(polled):
    for name in ("w", "x", "y", "z"):
        polled.fleet.upload({f"a/{name}.pbtxt": model()})
        polled.settle()
    assert polled.started == [["w.pbtxt"], ["x.pbtxt"]]
    polled.now += watcher.LOST_SECONDS
    assert polled.settle() == [["w.pbtxt", "x.pbtxt"], ["y.pbtxt", "z.pbtxt"]]


def test_a_flood_is_split_to_fit_prefects_limit_on_parameters(polled, monkeypatch):
    monkeypatch.setattr(watcher, "_MOST_PARAMETER_BYTES", 25)
    polled.fleet.upload({f"a/{number}.pbtxt": model() for number in range(3)})
    assert polled.settle() + polled.look() == [["0.pbtxt", "1.pbtxt"], ["2.pbtxt"]]


def test_repeated_late_and_unordered_events_start_one_run_for_their_own_model(notified, queue):
    key = "a/a b+c=é/x.pbtxt"
    notified.fleet.upload({key: model(), "a/unannounced.pbtxt": model()})
    queue.announce(*[f"raw/{key}"] * 12, "raw/a/deleted-since.pb")
    assert notified.settle() == [["a b+c=é/x.pbtxt"]]
    queue.announce(f"raw/{key}")
    assert notified.settle() == []
    notified.finish_runs()
    notified.look(100)
    queue.announce(f"raw/{key}")
    assert notified.settle() == []
    assert len(queue) == 0


def test_its_own_outputs_start_nothing(notified, queue):
    notified.fleet.upload({"a/x.pbtxt": model()})
    queue.announce("ready/a/x.pbtxt", "audit/commits/a/x.pbtxt/1-f", "raw/ab/x.pbtxt")
    queue.send('{"Event": "s3:TestEvent"}')
    assert notified.settle() == []
    assert len(queue) == 0


def test_a_message_is_acknowledged_only_once_its_model_is_dealt_with(notified, queue, monkeypatch):
    notified.fleet.upload({"a/x.pbtxt": model(), "a/broken.pb": b""})
    queue.announce("raw/a/x.pbtxt", "raw/a/broken.pb")
    notified.prefect_is_down = True
    with pytest.raises(ConnectionError):
        notified.settle()
    notified.prefect_is_down = False
    assert notified.look() == [["broken.pb", "x.pbtxt"]]
    with monkeypatch.context() as patch:
        patch.setattr(S3Store, "list", lambda *_, **__: pytest.fail("nothing is new"))
        assert notified.look(1) == []
    assert (notified.look(100), len(queue)) == ([], 2)
    notified.finish_runs()
    assert (notified.look(), len(queue)) == ([], 0)


def test_a_lost_run_keeps_its_message_and_its_pause(notified, queue):
    notified.fleet.upload({"a/x.pbtxt": model()})
    queue.announce("raw/a/x.pbtxt")
    assert notified.settle() == [["x.pbtxt"]]
    notified.going.clear()
    assert (notified.look(1), len(queue)) == ([], 1)
    assert notified.look(watcher.FIRST_RETRY_SECONDS) == [["x.pbtxt"]]


def test_an_upload_outlives_a_kill_just_after_its_run_starts(notified, queue, monkeypatch):
    monkeypatch.setattr("graphwright.uploads.inbox._HIDDEN_SECONDS", 1)
    notified.fleet.upload({"a/x.pbtxt": model()})
    queue.announce("raw/a/x.pbtxt")
    assert notified.settle() == [["x.pbtxt"]]
    notified.going.clear()
    notified.inbox = Inbox(queue.url, notified.warnings.append)
    notified.restart()
    assert wait_for(notified.settle) == [["x.pbtxt"]]


def test_a_message_is_kept_while_its_repository_cannot_be_planned(notified, queue):
    notified.fleet.configure(uploads={}, audit="s3://no-such-bucket/audit")
    notified.fleet.upload({"a/x.pbtxt": model()})
    queue.announce("raw/a/x.pbtxt")
    assert notified.settle() == []
    assert len(queue) == 1
    assert notified.warnings[0].endswith("the bucket does not exist")
    notified.fleet.configure(uploads={})
    assert notified.look() == [["x.pbtxt"]]


def test_a_malformed_message_reaches_the_dead_letters_and_a_held_one_does_not(
    notified, queue, monkeypatch
):
    dead = queue.sqs.create_queue(QueueName=f"{queue.bucket.name}-dead")["QueueUrl"]
    arn = queue.sqs.get_queue_attributes(QueueUrl=dead, AttributeNames=["QueueArn"])["Attributes"]
    policy = json.dumps({"deadLetterTargetArn": arn["QueueArn"], "maxReceiveCount": 1})
    queue.sqs.set_queue_attributes(QueueUrl=queue.url, Attributes={"RedrivePolicy": policy})
    queue.send("not JSON")
    queue.announce("raw/a/x.pbtxt")
    monkeypatch.setattr("graphwright.uploads.inbox._HIDDEN_SECONDS", 4)

    def dead_letters():
        notified.inbox.keep_hidden()
        notified.inbox.receive(0)
        return queue.sqs.receive_message(QueueUrl=dead, MaxNumberOfMessages=10).get("Messages")

    assert [each["Body"] for each in wait_for(dead_letters)] == ["not JSON"]
    assert len(queue) == len(notified.inbox.held) == 1
    assert notified.warnings[0].endswith("on the queue: it is not an S3 notification")


def test_a_missing_queue_is_named(queue):
    with pytest.raises(StorageError, match=r"-gone: ReceiveMessage failed: .*Queue"):
        Inbox(f"{queue.url}-gone", print).receive(0)


def test_messages_stay_hidden_during_a_slow_listing(notified, queue, monkeypatch):
    monkeypatch.setattr("graphwright.uploads.inbox._HIDDEN_SECONDS", 2)
    notified.fleet.upload({"a/x.pbtxt": model()})
    queue.announce("raw/a/x.pbtxt")
    listing, seen_by_others = S3Store.list, []

    def slowly(*arguments, **options):
        if not seen_by_others:
            time.sleep(3)
            seen_by_others.append(queue.sqs.receive_message(QueueUrl=queue.url).get("Messages"))
        return listing(*arguments, **options)

    monkeypatch.setattr(S3Store, "list", slowly)
    notified.look()
    assert seen_by_others and not any(seen_by_others)


@pytest.mark.parametrize("is_our_fault", [False, True])
def test_an_entry_that_fails_inside_a_batch_is_noticed(notified, queue, monkeypatch, is_our_fault):
    queue.announce("elsewhere/x")

    def refuse(QueueUrl, Entries):
        return {"Failed": [{"Id": Entries[0]["Id"], "Code": "Oops", "SenderFault": is_our_fault}]}

    with monkeypatch.context() as patch:
        patch.setattr(notified.inbox._sqs, "delete_message_batch", refuse)
        notified.look()
    assert notified.warnings == [f"{queue.url}: cannot delete a message: Oops"]
    notified.look()
    assert (len(queue), notified.inbox.held) == (int(is_our_fault), {})


def test_an_upload_lists_the_same_in_a_large_repository(notified, queue, monkeypatch):
    listing, costs = S3Store.list, []

    def counted(*arguments, **options):
        entries = listing(*arguments, **options)
        costs[-1].append(len(entries))
        return entries

    for name, neighbours in (("m1", 0), ("m2", 40)):
        notified.fleet.upload({f"a/{name}{n}.pbtxt": model() for n in range(neighbours)})
        notified.fleet.upload({f"a/{name}.pbtxt": model()})
        for number in range(neighbours):
            queue.bucket.put(f"ready/a/{name}{number}.pbtxt", b"")
        queue.announce(f"raw/a/{name}.pbtxt")
        costs.append([])
        with monkeypatch.context() as patch:
            patch.setattr(S3Store, "list", counted)
            assert notified.settle() == [[f"{name}.pbtxt"]]
            notified.finish_runs()
        notified.look(100)
    assert sorted(costs[0]) == sorted(costs[1])

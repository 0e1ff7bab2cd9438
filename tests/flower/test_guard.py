"""The checks of `entire superlink`, in Flower's own SuperLink and database, called in this process."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from flwr.app import Error, Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.common.serde import message_from_proto, message_to_proto, recorddict_to_proto
from flwr.proto.fleet_pb2 import DeactivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree, PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node as NodeId
from flwr.proto.run_pb2 import GetRunRequest
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree, iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives.asymmetric import generate_key_pairs, public_key_to_bytes
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid.http_grid import HttpGrid
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from starlette.testclient import TestClient

from entire.flower import messages
from entire.flower.server.inbox import Allowance, inbox_of
from entire.flower.server.transport import Node, Outgoing, Transport
from entire.flower.superlink import guard

ALLOWANCE = Allowance(size=10_000, objects=12)
CONSTANT = {"mask": np.ones(3, np.float32)}


class Partner:
    """A registered node, which takes a SuperNode's steps one at a time."""

    def __init__(self, link, state, run_id):
        private, public = generate_key_pairs()
        self.id = state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public_key_to_bytes(public), 30)
        state.activate_node(self.id, 300)
        self.client = FleetHttpClient("http://127.0.0.1", interceptors=[NodeAuthHttpInterceptor(private, public)])
        self.client._client, self.own = link, {"node": NodeId(node_id=self.id), "run_id": run_id}
        self.letter = Outgoing(str(self.id), Node(self.id, "", ""), messages.pack(None, buffers=CONSTANT))

    def fetch(self):
        mail = self.client.PullMessages(PullMessagesRequest(node=self.own["node"]))
        self.tree = next(iter(mail.message_object_trees), None)
        return message_from_proto(mail.messages_list[0]) if mail.messages_list else None

    def download(self, object_id):
        return self.client.PullObject(PullObjectRequest(object_id=object_id, **self.own)).object_content

    def confirm(self, message_id):
        self.client.ConfirmMessageReceived(ConfirmMessageReceivedRequest(message_object_id=message_id, **self.own))

    def envelope(self, reply):
        reply.metadata.__dict__["_message_id"] = reply.object_id
        bare, tree = message_to_proto(remove_content_from_message(reply)), get_object_tree(reply)
        return PushMessagesRequest(node=self.own["node"], messages_list=[bare], message_object_trees=[tree])

    def upload(self, session, object_id, content):
        request = PushObjectRequest(session_id=session, object_id=object_id, object_content=content, **self.own)
        assert self.client.PushObject(request).stored

    def send(self, reply):
        begun, objects = self.client.PushMessages(self.envelope(reply)), get_all_nested_objects(reply)
        assert set(begun.objects_to_push) == objects.keys()
        for object_id in begun.objects_to_push:
            self.upload(begun.session_id, object_id, objects[object_id].deflate())


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    from flwr.superlink.main import create_app

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLWR_DATABASE", str(tmp_path_factory.mktemp("link") / "link.db"))
        app = create_app()
    guard.install(app)
    with TestClient(app) as client:

        def relay(request):
            """The test client may be built on httpx2, whose errors are not those that Flower raises and catches."""
            got = client.request(
                request.method, str(request.url), content=request.read(), headers=dict(request.headers)
            )
            return httpx.Response(got.status_code, headers=dict(got.headers), content=got.content)

        with httpx.Client(transport=httpx.MockTransport(relay)) as link:
            link.app = app
            yield link


@pytest.fixture
def run(link, monkeypatch):
    state = link.app.state.linkstate_factory.state()
    run_id = state.create_run("app", "1", "", {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP)
    (about,) = state.get_run_info(run_ids=[run_id])
    grid = HttpGrid("127.0.0.1", insecure=True, token=state.claim_task(about.primary_task_id))
    state.activate_task(about.primary_task_id)
    grid.set_run(about)
    grid._runtime_client._client = link
    for name, value in {"_run_id": run_id, "_node_id": 1, "_task_id": about.primary_task_id}.items():
        monkeypatch.setattr(TaskIdentity, name, value)
    post, (honest, other) = Transport(grid, ALLOWANCE), (Partner(link, state, run_id) for _ in range(2))
    with inbox_of(grid, ALLOWANCE) as inbox:

        def invite(partner):
            assert post.send("train.entire", partner.letter, 60)
            return partner.fetch()

        def is_heard(partner, invitation):
            partner.send(answer(invitation))
            (message_id,) = inbox.whole([invitation.metadata.message_id])
            return messages.arrays_of(inbox.take(message_id, partner.id), "buffers")["mask"].tolist() == [1, 1, 1]

        yield SimpleNamespace(**locals())
    state.stop_run(run_id)


def answer(invitation, **changes):
    return Message(messages.pack(None, buffers=CONSTANT, changes=changes), reply_to=invitation)


def refused(reason):
    return pytest.raises(httpx.HTTPStatusError, check=lambda error: reason in error.response.text)


def test_a_node_gets_its_message_as_it_was_sent_and_may_answer_with_content_or_an_error(run):
    invitation = run.invite(run.honest)
    contents = {part.object_id: run.honest.download(part.object_id) for part in iterate_object_tree(run.honest.tree)}
    received = inflate_object_from_contents(invitation.metadata.message_id, contents)
    assert (received.content, run.honest.tree) == (run.honest.letter.content, get_object_tree(received))
    assert run.is_heard(run.honest, invitation)
    invitation = run.invite(run.other)
    run.other.send(Message(Error(2, "It failed."), reply_to=invitation))
    (message_id,) = run.inbox.whole([invitation.metadata.message_id])
    assert run.inbox.take(message_id, run.other.id).reason == "Flower error 2"


def test_a_node_speaks_neither_for_another_nor_for_the_server(run):
    invitation = run.invite(run.honest)
    for forged in (answer(invitation), Message(messages.pack(None), run.honest.id, "query.entire_notice")):
        with refused("no message of its own"):
            run.other.send(forged)
    assert run.honest.fetch() is None
    reply = answer(invitation)
    session = run.honest.client.PushMessages(run.honest.envelope(reply)).session_id
    for claimed in (session, ""):
        with refused("no reply of its own"):
            run.other.upload(claimed, reply.object_id, reply.deflate())


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda asked: asked.messages_list.append(asked.messages_list[0]), "one reply"),
        (lambda asked: asked.message_object_trees.pop(), "one reply"),
        (lambda asked: setattr(asked.messages_list[0].metadata, "ttl", np.nan), "not finite"),
        (lambda asked: setattr(asked.messages_list[0].metadata, "created_at", np.inf), "not finite"),
        (lambda asked: asked.clientapp_runtime_list.append(np.nan), "not finite"),
        (lambda asked: setattr(asked.messages_list[0].metadata, "group_id", "x" * 10**5), "in the envelope"),
        (lambda asked: asked.messages_list[0].content.CopyFrom(recorddict_to_proto(messages.pack(None))), "envelope"),
        (lambda asked: setattr(asked.messages_list[0].metadata, "message_id", "0" * 64), "digest"),
        (lambda asked: setattr(asked.message_object_trees[0], "object_id", "0" * 64), "digest"),
        (lambda asked: asked.message_object_trees[0].children.add(object_id="0" * 64), "digest"),
        (
            lambda asked: asked.message_object_trees[0].children[0].children.extend(made_up(20)),
            "too many objects",
        ),
    ],
)
def test_a_malformed_envelope_is_refused_and_leaves_nothing(run, spoil, reason):
    invitation = run.invite(run.other)
    asked, stored = run.other.envelope(answer(invitation)), len(run.state.object_store)
    spoil(asked)
    with refused(reason):
        run.other.client.PushMessages(asked)
    assert (len(run.state.object_store), run.state.num_message_res()) == (stored, 0)


def made_up(count):
    return [ObjectTree(object_id=f"{number:064x}") for number in range(count)]


def test_a_reply_may_be_tried_again_but_not_replaced_or_repeated_without_end(run):
    invitation = run.invite(run.other)
    reply = answer(invitation)
    run.other.client.PushMessages(run.other.envelope(reply))
    run.other.send(reply)
    with refused("replied already"):
        run.other.send(answer(invitation))
    with refused("replied already"):
        for _ in range(3):
            run.other.client.PushMessages(run.other.envelope(reply))


def test_a_node_stores_no_more_than_the_allowance(run):
    arrays = {name: np.full(1500, number, np.float32) for number, name in enumerate("ab")}
    reply = answer(run.invite(run.other), **arrays)
    with refused("far larger"):
        run.other.send(reply)
    held = [run.state.object_store.get(object_id) for object_id in get_all_nested_objects(reply)]
    assert sum(map(len, held)) <= ALLOWANCE.size


def test_a_false_claim_about_a_foreseen_array_spoils_nobody_elses_message(run):
    run.other.letter.content.pop("buffers")
    asked = run.other.envelope(answer(run.invite(run.other)))
    (array,) = (part for part in iterate_object_tree(asked.message_object_trees[0]) if is_constant(part))
    array.children[0].children.extend(made_up(1))
    run.other.client.PushMessages(asked)
    assert run.is_heard(run.honest, run.invite(run.honest))


def is_constant(part):
    return part.object_id == messages.pack(None, buffers=CONSTANT)["buffers"]["mask"].object_id


def test_a_node_that_confirms_a_message_before_it_is_stored_misses_only_that_message(run, monkeypatch):
    push = run.grid._runtime_client.PushMessages

    def confirmed_at_once(request):
        begun = push(request)
        run.other.confirm(run.other.fetch().metadata.message_id)
        return begun

    with monkeypatch.context() as patch:
        patch.setattr(run.grid._runtime_client, "PushMessages", confirmed_at_once)
        ((_, failure),) = run.post.exchange("query.entire_menu", [run.other.letter], 60)
    assert failure.outcome == "missed"
    assert run.is_heard(run.honest, run.invite(run.honest))


def test_a_node_learns_nothing_of_the_others_traffic(run):
    run.invite(run.honest)
    (array,) = filter(is_constant, iterate_object_tree(run.honest.tree))
    assert run.honest.download(array.object_id)
    with refused("no open message"):
        run.other.download(array.object_id)
    told = run.other.client.GetRun(GetRunRequest(**run.other.own)).run
    assert run.state.get_run_info(run_ids=[run.run_id])[0].bytes_sent > 0
    assert (told.bytes_sent, told.bytes_recv, told.clientapp_runtime, told.fab_id) == (0, 0, 0, "app")


@pytest.mark.parametrize("alone", [True, False])
def test_an_invitee_finds_the_model_in_the_store_whether_or_not_others_were_invited(run, alone):
    if not alone:
        run.invite(run.honest)
    run.other.confirm(run.invite(run.other).metadata.message_id)
    (array,) = filter(is_constant, iterate_object_tree(run.other.tree))
    assert run.other.download(array.object_id)


@pytest.mark.parametrize("alone", [True, False])
def test_an_upload_gets_the_same_answer_whether_or_not_the_store_had_it(run, alone):
    if not alone:
        run.invite(run.honest)
    run.other.letter.content.pop("buffers")
    reply = answer(run.invite(run.other))
    session, array = (
        run.other.client.PushMessages(run.other.envelope(reply)).session_id,
        reply.content["buffers"]["mask"],
    )
    for content in (b"not its content", array.deflate(), array.deflate()):
        run.other.upload(session, array.object_id, content)
    assert run.state.object_store.get(array.object_id) == array.deflate()


def test_a_node_can_delete_its_own_messages_alone(run):
    message_id = run.post.send("train", run.honest.letter, 60)
    run.other.confirm(message_id)
    assert message_id in run.state.object_store
    run.honest.confirm(run.honest.fetch().metadata.message_id)
    assert message_id not in run.state.object_store


def test_a_missed_invitation_is_withdrawn_with_all_that_was_stored_for_it(run, monkeypatch):
    send = Transport.send  # The messages must not expire by themselves, however busy the machine is.
    monkeypatch.setattr(Transport, "send", lambda post, kind, letter, *_: send(post, kind, letter, 60))

    def letters():
        yield run.other.letter
        late.append(run.other.fetch())
        yield run.honest.letter

    late, stored = [], len(run.state.object_store)
    assert not list(run.post.exchange("train.entire", letters(), 1))
    assert (run.honest.fetch(), len(run.state.object_store)) == (None, stored)
    with refused("late"):
        run.other.send(answer(late[0]))


def test_what_nobody_waits_for_is_dropped_once_it_expires(run, monkeypatch):
    run.other.send(answer(run.invite(run.other)))
    monkeypatch.setattr(guard, "time", SimpleNamespace(time=lambda: time.time() + 121))
    run.invite(run.honest)
    assert len(run.state.object_store) == len(list(iterate_object_tree(run.honest.tree)))


def test_dated_invitations_are_handed_out_only_at_that_time(run, monkeypatch):
    clock, dated = SimpleNamespace(now=time.time()), time.time() + 1
    monkeypatch.setattr(guard, "time", SimpleNamespace(time=lambda: clock.now))

    def letters():
        yield run.honest.letter
        assert run.honest.fetch() is None
        clock.now = dated
        invitation = run.honest.fetch()
        assert invitation.metadata.created_at == dated
        run.honest.send(answer(invitation))

    assert [client for client, _ in run.post.exchange("train.entire", letters(), 30, dated)] == [str(run.honest.id)]
    time.sleep(max(0, dated - time.time()))  # The other tests share this SuperLink.


def test_a_reply_is_read_although_its_node_goes_offline_at_once(run):
    invitation = run.invite(run.honest)
    run.honest.send(answer(invitation))
    with ThreadPoolExecutor() as beside:
        going = beside.submit(run.honest.client.DeactivateNode, DeactivateNodeRequest(node_id=run.honest.id))
        time.sleep(0.3)
        (message_id,) = run.inbox.whole([invitation.metadata.message_id])
        assert messages.arrays_of(run.inbox.take(message_id, run.honest.id), "buffers")
        run.inbox.withdraw(message_id)
        going.result()
    assert run.honest.id not in [node.node_id for node in run.grid.get_nodes()]
